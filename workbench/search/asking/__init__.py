"""How a question is written: formulas, and settings that hold for one model or one base chip."""
