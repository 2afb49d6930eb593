from workbench import jit


def test_a_process_says_once_that_it_is_compiling(tmp_path, capsys):
    path = tmp_path / "loops.py"
    path.write_text("def one(x):\n    return x + 1\n\n\ndef two(x):\n    return x + 2\n")
    loops = {"__name__": __name__}
    exec(compile(path.read_text(), path, "exec"), loops)
    jit._announce.cache_clear()
    assert [jit.kernel(loops[name])(1) for name in ("one", "two")] == [2, 3]
    assert capsys.readouterr().err.count("Compiling with Numba") == 1

    jit._announce.cache_clear()
    assert jit.kernel(loops["one"])(1) == 2
    assert not capsys.readouterr().err


def test_a_kernel_runs_where_no_cache_can_be_written(capsys):
    # Numba finds no place for the cache of a function that has no file, as for one in a read-only installation.
    names = {}
    exec("def double(x): return 2 * x", names)
    jit._announce.cache_clear()
    assert jit.kernel(names["double"])(4) == 8
    assert "NUMBA_CACHE_DIR" in capsys.readouterr().err
