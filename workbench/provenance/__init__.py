"""What is needed to make a result again: the one writer of commands, and the record that holds one."""
