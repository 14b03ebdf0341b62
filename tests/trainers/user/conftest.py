import pytest

COUNTED = "import importlib, os, sys\nopen('calls', 'a').write('.')\n"


@pytest.fixture(params=["function", "script"])
def project(request, lab):
    """Writes code that sets V, as a function or as a script, in a folder below the one that the command runs in."""
    (folder := lab.folder / "project").mkdir()

    def write(body, **keys):
        if request.param == "script":
            (folder / "fit.py").write_text(f"{COUNTED}{body}\nprint(f'value={{V}}')\n")
            return lab.write("project/study", command="python fit.py {args} {seed}", recipe={"x": 1}, **keys)
        (folder / "fit.py").write_text(
            f"{COUNTED}{body}\ndef train(config, seed):\n    return {{'value': V}}\n"
        )
        return lab.write("project/study", trainer="fit:train", recipe={"x": 1}, **keys)

    return write
