import asyncio
import builtins
import os
import subprocess
import sys
import textwrap
import types
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from jetinfer import errors, testing

CALLER = """
    class Model:
        def load(self, context):
            self.other = context.model("other")

        async def predict(self, text: str) -> list:
            streamed = [outputs async for outputs in self.other.astream(text=text)]
            assert streamed == list(self.other.stream(text=text))
            assert await self.other.apredict(text=text) == self.other.predict(text=text)
            return [self.other.predict(text=text), *streamed]
"""
# It imports late, after other models have run, and unpickles by a plain name.
NAMER = """
    import asyncio, pickle
    from pathlib import Path

    class Model:
        def load(self, context):
            self.kind = pickle.loads(b"chelper\\nKind\\n.")
            assert Path("helper.py").samefile(context.dir / "helper.py")

        async def predict(self) -> list[str]:
            await asyncio.sleep(0.01)
            import helper, late, common
            assert helper.Kind is self.kind
            return [helper.NAME, late.NAME, common.NAME]
"""


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def letters(text: str) -> Iterator[str]:
    yield from text


async def async_letters(text: str) -> AsyncIterator[str]:
    for letter in text:
        yield letter


async def async_length(text: str) -> int:
    return len(text)


JOINED = [{"output": "ab"}, {"output": "a"}, {"output": "b"}]


@pytest.mark.parametrize(
    ("other", "want"),
    [
        (lambda text: {"n": len(text)}, [{"n": 2}] * 2),
        (async_length, [{"output": 2}] * 2),
        (letters, JOINED),
        (async_letters, JOINED),
        (types.SimpleNamespace(predict=letters), JOINED),
        (types.SimpleNamespace(predict=async_length, stream=letters), [{"output": 2}, *JOINED[1:]]),
    ],
)
def test_stand_ins(tmp_path: Path, other: Any, want: list[Any]) -> None:
    caller = testing.load(write(tmp_path, {"model.py": CALLER}), models={"other": other})
    assert caller.predict(text="ab") == {"output": want}


def test_a_loaded_model_stands_in(tmp_path: Path) -> None:
    other = testing.load(Path(__file__).parent / "testdata" / "models" / "letters")
    caller = testing.load(write(tmp_path, {"model.py": CALLER}), models={"other": other})
    assert caller.predict(text="a")["output"] == [{"letter": "a", "code": [97]}, {"letter": "a", "code": 97}]


@pytest.mark.parametrize("rows", [3, 1 << 18])
def test_tensors_of_any_size_pass(tmp_path: Path, rows: int) -> None:
    """The host encodes a large frame in pieces."""
    files = {
        "model.yaml": """
            inputs: [{name: x, datatype: FP32, shape: [-1]}]
            outputs: [{name: y, datatype: FP32, shape: [-1]}]
        """,
        "model.py": """
            class Model:
                def predict(self, inputs):
                    return {"y": inputs["x"] * 2}
        """,
    }
    x = np.arange(rows, dtype=np.float32)
    assert np.array_equal(testing.load(write(tmp_path, files)).predict(x=x)["y"], x * 2)


def test_a_missing_stand_in_is_named(tmp_path: Path) -> None:
    caller = testing.load(write(tmp_path, {"model.py": CALLER}))
    with pytest.raises(errors.ModelFailed, match='no stand-in for model "other"') as caught:
        caller.predict(text="a")
    assert isinstance(caught.value.__cause__, errors.NotFound)
    with pytest.raises(TypeError, match='"other" must be a function'):
        testing.load(tmp_path, models={"other": {"output": 1}})


def test_a_call_has_options_and_errors_as_when_it_is_served(tmp_path: Path) -> None:
    source = """
        from project.common import SMALL

        class Model:
            def load(self, context):
                self.context = context
                self.large = context.model("large", version=1, parameters={"p": 2}, timeout=1)

            def predict(self, catch: bool) -> str:
                try:
                    return self.large.predict()["output"]
                except self.context.ModelError as error:
                    if not catch:
                        raise
                    return f"{SMALL} after {error.code}"
    """

    def late() -> None:
        raise errors.DeadlineExceeded("late")

    echo = "class Model:\n  def predict(self, parameters) -> str: return str(parameters)"
    models = write(tmp_path / "project", {"m/model.py": source, "common.py": "SMALL = 'small'", "echo/model.py": echo})
    assert testing.load(models / "m", {"large": testing.load(models / "echo")}).predict(catch=False) == {
        "output": "{'p': 2}"
    }
    model = testing.load(models / "m", {"large": late})
    assert model.predict(catch=True) == {"output": "small after deadline_exceeded"}
    with pytest.raises(errors.DeadlineExceeded):
        model.predict(catch=False)
    assert "project" not in sys.modules


def test_folders_keep_their_modules_apart(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    def process() -> list[Any]:
        modules = [sys.modules.get(name) for name in ("__main__", "model", "helper", "late", "common")]
        return [*modules, os.getcwd(), dict(os.environ), sys.path[:], sys.meta_path[:], sys.argv, builtins.__import__]

    monkeypatch.setitem(sys.modules, "helper", types.ModuleType("helper"))
    for name in "ab":
        named = f"NAME = {name!r}\nclass Kind: pass"
        write(tmp_path / name, {"m/model.py": NAMER, "m/helper.py": named, "m/late.py": named, "common.py": named})
        monkeypatch.syspath_prepend(tmp_path / name / "m")
    before = process()
    a, b = (testing.load(tmp_path / name / "m") for name in "ab")

    async def together() -> list[Any]:
        return list(await asyncio.gather(a.apredict(), b.apredict(), a.apredict()))

    want = [{"output": [name] * 3} for name in "aba"]
    assert asyncio.run(together()) == want
    assert [a.predict(), b.predict(), a.predict()] == want
    assert process() == before


def test_a_finder_that_a_library_adds_stays(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(sys, "meta_path", sys.meta_path[:])
    source = """
        import sys, types
        FINDER = types.SimpleNamespace(find_spec=lambda *_: None)  # As six does.
        sys.meta_path.append(FINDER)

        class Model:
            def predict(self) -> None: ...
    """
    assert testing.load(write(tmp_path, {"model.py": source})).module.FINDER is sys.meta_path[-1]


def test_versions_relative_imports_and_unload(tmp_path: Path) -> None:
    source = """
        from ..common import UNIT
        from .sizes import SIZE

        class Model:
            unloads = 0

            def load(self, context):
                self.factor = context.parameters["factor"]

            def predict_batch(self, n: list[int]) -> list[str]:
                return [f"{each * SIZE * self.factor} {UNIT}" for each in n]

            def unload(self):
                self.unloads += 1
    """
    write(tmp_path, {"common.py": "UNIT = 'm'", "m/model.py": source, "m/model.yaml": "parameters: {factor: 2}"})
    folder = write(tmp_path / "m", {"sizes.py": "SIZE = 1", "1/.keep": "", "2/sizes.py": "SIZE = 10"})
    assert testing.load(folder, version=1).predict(n=1) == {"output": "2 m"}
    with testing.load(folder, parameters={"factor": 3}) as model:
        assert (model.predict(n=1), model.module.UNIT) == ({"output": "30 m"}, "m")
    model.close()
    assert model.instance.unloads == 1
    with pytest.raises(errors.NotFound):
        testing.load(folder, version=3)


def test_what_cannot_be_loaded(tmp_path: Path) -> None:
    cwd = os.getcwd()
    with pytest.raises(errors.Unsupported, match=r"has no model\.py"):
        testing.load(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="absent"):
        testing.load(write(tmp_path / "a", {"model.py": "import absent"}))
    with pytest.raises(Exception, match="needs a type hint"):
        testing.load(write(tmp_path / "b", {"model.py": "class Model:\n  def predict(self, text): pass"}))
    assert os.getcwd() == cwd


def test_the_tests_that_init_writes_pass(tmp_path: Path) -> None:
    for name in ("first", "second"):
        subprocess.run(["jetinfer", "init", name], cwd=tmp_path, check=True)
    subprocess.run([sys.executable, "-m", "pytest", "--quiet"], cwd=tmp_path, check=True)
