import json
from pathlib import Path

import pytest

from bitkiln.deploy import build, folder
from bitkiln.errors import InputError


def contents(path):
    return {str(p.relative_to(path)): p.read_bytes() for p in Path(path).rglob("*") if p.is_file()}


def test_the_manifest_lists_every_file(small):
    built = build(small, out="out")
    manifest = json.loads(Path("out/build.json").read_text())
    assert manifest["format_version"] == 1
    visible = {name for name in contents("out") if not name.startswith(".")}
    assert set(built.files) == set(manifest["files"]) == visible - {"build.json"}
    assert "vectors/expected/weight1.hex" in built.files


def test_a_rebuild_changes_nothing_and_keeps_added_files(small):
    build(small, out="out")
    Path("out/notes.txt").write_text("mine")
    before = contents("out")
    build(small, overrides={"train.epochs": 3}, out="out")
    assert contents("out") == before


def test_a_rebuild_restores_a_removed_file_and_drops_a_stale_one(small):
    assert build(small, out="out", synth=True).summary()["resources"] == {"dsp": 36, "lut": 64}
    Path("out/source.txt").unlink()
    assert "resources" not in build(small, out="out").summary()
    assert Path("out/source.txt").exists()
    assert not Path("out/synthesis/report.txt").exists()


@pytest.mark.parametrize(
    ("write", "options", "message"),
    [
        (None, {"overrides": {"numerics.weight": "Q6.12"}}, "a different design"),
        (None, {"overrides": {"numerics.sigmoid": "pla2"}}, "a different design"),
        (None, {"overrides": {"hardware.max_dsp": 10}}, "a different design"),
        (None, {"overrides": {"seed": 1}}, "another seed"),
        (None, {"to": "hls"}, "--to verilog"),
        ("source.txt", {}, "source.txt was edited"),
        ("vectors/seed.hex", {}, "seed.hex was edited"),
        ("synthesis/report.txt", {"synth": True}, "not written by bitkiln"),
        ("synthesis", {"synth": True}, "not written by bitkiln"),
        ("build.json", {}, "damaged"),
    ],
)
def test_nothing_is_overwritten(small, write, options, message):
    build(small, out="out")
    if write:
        Path("out", write).parent.mkdir(exist_ok=True)
        Path("out", write).write_text("mine")
    before = contents("out")
    with pytest.raises(InputError, match=message):
        build(small, out="out", **options)
    assert contents("out") == before


def test_a_strangers_folder_is_refused(small):
    Path("out").mkdir()
    Path("out/source.txt").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        build(small, out="out")
    assert contents("out") == {"source.txt": b"mine"}


@pytest.mark.parametrize(
    ("change", "message"),
    [({"files": {"../outside": "0"}}, "damaged"), ({"format_version": 2}, "Upgrade")],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(small, change, message):
    build(small, out="out")
    manifest = Path("out/build.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(InputError, match=message):
        build(small, out="out")


def test_an_interrupted_build_can_be_repeated(small, monkeypatch):
    def fail_late(path, content, write=folder.write_atomically):
        if path.name == "seed.hex":
            raise KeyboardInterrupt
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(folder, "write_atomically", fail_late)
        build(small, out="out")
    build(small, out="out")
    build(small, out="clean")
    assert contents("out") == contents("clean")


def test_different_designs_get_different_default_folders(small):
    first, second = build(small), build(small, overrides={"numerics.default": "Q5.9"})
    assert first.folder != second.folder
    assert first.folder == build(small).folder


def test_a_dbn_gets_a_trainer_for_each_rbm(small):
    overrides = {"model.kind": "dbn", "model.hidden": [6, 4]}
    built = build(small, overrides=overrides, out="out", synth=True)
    assert list(built.stages) == ["rbm1", "rbm2"]
    assert "rbm2/vectors/initial/weight.hex" in built.files
    assert (built.cycles_per_step, built.resources) == (64, {"dsp": 94, "lut": 64})


def test_bad_input_leaves_no_folder(small):
    with pytest.raises(InputError, match=r"numerics\.default=Q6\.13"):
        build(small, overrides={"numerics.default": "float32"}, out="out")
    with pytest.raises(InputError, match="Did you mean 'verilog'"):
        build(small, out="out", to="verilg")
    assert not Path("out").exists()
