from manual import run_examples


def test_the_examples_of_the_python_page_run(daemon, monkeypatch):
    names = run_examples("python.md", daemon, monkeypatch)
    assert bytes(names["text"][:-1]) in (b'"red"', b'"green"')


def test_the_decoding_loop_of_the_readme_runs(daemon, monkeypatch):
    assert run_examples("../README.md", daemon, monkeypatch)["r"].tokens.shape == (4,)


def test_the_example_of_the_constraints_page_runs(daemon, monkeypatch):
    assert 1 <= int(run_examples("constraints.md", daemon, monkeypatch)["text"]) <= 99


def test_the_examples_of_the_pages_on_grammars_run(daemon, monkeypatch):
    for page in ("grammars.md", "schemas.md"):
        assert "c" in run_examples(page, daemon, monkeypatch)
