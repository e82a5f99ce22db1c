"""One tensor saved in many ways gives one result; what is ambiguous or too large is refused with the cause."""

import io
import json
import os
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import nmsref
from nmsref import scenes
from nmsref.io import tables, tensors
from nmsref.io.tensors import Source, read_prediction

HEAD = scenes.head(np.random.default_rng(0), rows=40, classes=3)[None]
CSV = "\n".join(",".join(map(str, row)) for row in HEAD[0]) + "\n"
TITLES = "cx,cy,w,h,objet détecté,a,b,c\n"


def text(content, encoding="utf-8"):
    return lambda path: path.write_bytes(content.replace("\n", "\r\n").encode(encoding))


def torch_file(wrap):
    return lambda path: (torch := pytest.importorskip("torch")).save(wrap(torch.from_numpy(HEAD)), path)


def indexed(header, numbers, separator=","):
    lines = [header, *(f"{number},{line}" for number, line in zip(numbers, CSV.split(), strict=True))]
    return text("\n".join(lines).replace(",", separator))


SAVED = {
    "plain.npy": lambda path: np.save(path, HEAD),
    "no-batch.npy": lambda path: np.save(path, HEAD[0]),
    "big-endian.npy": lambda path: np.save(path, np.asfortranarray(HEAD.astype(">f4"))),
    "any-key.npz": lambda path: np.savez_compressed(path, output0=HEAD),
    "tensor.pt": torch_file(lambda tensor: tensor.clone().requires_grad_()),
    "nested.pt": torch_file(lambda tensor: {"out": [tensor], "step": 3}),
    "one.safetensors": lambda path: safetensors.numpy.save_file({"x": HEAD}, path),
    "nested.json": text(json.dumps(HEAD.tolist())),
    "notepad.json": text(json.dumps({"output": HEAD[0].tolist()}, indent=1), "utf-8-sig"),
    "powershell.json": text(json.dumps({"dims": HEAD.shape, "data": HEAD.ravel().tolist()}), "utf-16"),
    "excel.CSV": text(TITLES + CSV + ",,,,,,,\n", "utf-8-sig"),
    "german.csv": text("sep=;\n" + (TITLES + CSV).replace(",", ";").replace(".", ","), "cp1252"),
    "quoted.csv": text(
        "\n".join(",".join(f'"{value}"'.replace(".", ",") for value in map(str, row)) for row in HEAD[0])
    ),
    "unicode.txt": text(CSV.replace(",", "\t"), "utf-16"),
    "printf.txt": text(CSV.replace(",", "  ").replace("\n", " \n")),
    "trailing.csv": text(CSV.replace(",", ", ").replace("\n", ",\n")),
    "pandas.csv": text(",0,1,2,3,4,5,6,7\n" + "".join(f"{n},{line}\n" for n, line in enumerate(CSV.split()))),
    "pandas-no-index.csv": text("0,1,2,3,4,5,6,7\n" + CSV),
    "savetxt.txt": lambda path: np.savetxt(path, HEAD[0], header="a comment"),
    "comments.csv": text("#made by hand\n" + CSV.replace("\n", "\n# next; a row\n", 3)),
    "titled.csv": text("Camera 1, 2024\n\n" + TITLES + CSV),
    "aligned.txt": lambda path: np.savetxt(path, HEAD[0], "%18.9g"),
    "german-printf.txt": text(CSV.replace(",", " ").replace(".", ",")),
    "class-ids.csv": text("cx,cy,w,h,objectness,0,1,2\n" + CSV),
    "row.csv": indexed("row,cx,cy,w,h,o,a,b,c", range(40)),
    "sorted.csv": indexed("Index,a,b,c,d,e,f,g,h", range(40, 0, -1)),
    "saved-twice.csv": indexed("Unnamed: 0,0,1,2,3,4,5,6,7", range(40)),
    "two-indexes.csv": indexed(",Unnamed: 0,0,1,2,3,4,5,6,7", (f"{number},{number}" for number in range(40))),
    "index-and-row.csv": indexed(",row,cx,cy,w,h,o,a,b,c", (f"{number},{2 * number}" for number in range(40))),
    "any-name.csv": indexed("Zeile,CX,CY,W,H,o,a,b,c", range(0, 120, 3), ";"),
    "named-axis.csv": indexed("cell,0,1,2,3,4,5,6,7", range(40)),
    "r.csv": indexed('"","V1","V2","V3","V4","V5","V6","V7","V8"', (f'"{number}"' for number in range(1, 41))),
    "savetxt-row.txt": indexed("#,row,cx,cy,w,h,o,a,b,c", range(40), " "),
}


@pytest.mark.parametrize("name", SAVED)
def test_one_tensor_one_result(tmp_path, name):
    SAVED[name](tmp_path / name)
    found = read_prediction(tmp_path / name)
    assert found.dtype == np.float32
    np.testing.assert_array_equal(found, HEAD)


@pytest.mark.parametrize(
    ("name", "save", "dtype"),
    [
        ("a.bin", HEAD.tofile, None),
        ("a.raw", HEAD.astype(">f4").tofile, ">f4"),
        ("no-suffix", HEAD.tofile, None),
        ("column.txt", lambda path: np.savetxt(path, HEAD.ravel()), None),
        ("german-column.txt", text(CSV.replace(",", "\n").replace(".", ",")), None),
        ("line.csv", text(CSV.replace("\n", ",")), None),
    ],
)
def test_flat_values_take_a_shape(tmp_path, name, save, dtype):
    save(tmp_path / name)
    np.testing.assert_array_equal(read_prediction(tmp_path / name, Source(shape=HEAD.shape, dtype=dtype)), HEAD)
    with pytest.raises(ValueError, match="holds 320 values, but --shape 1x41x8 takes 328"):
        read_prediction(tmp_path / name, Source(shape=(1, 41, 8), dtype=dtype))


def test_quantised_values_and_logits(command):
    np.array([[10, 10, -100, -100, 127, 0]], np.int8).tofile("q.bin")
    reading = ["--shape", "1x6", "--dtype", "int8"]
    assert "--scale and --zero-point" in command("run", "q.bin", *reading).err
    assert "0.498" in command("run", "q.bin", *reading, "--scale", 1 / 256, "--zero-point", -128).out
    np.save("logits.npy", np.array([[5, 5, 2, 2, 30, 0]], np.float32))
    assert "--sigmoid" in command("run", "logits.npy").err
    assert "0.500" in command("run", "logits.npy", "--sigmoid").out


@pytest.mark.parametrize(
    ("name", "save", "advice"),
    [
        ("a.bin", HEAD.tofile, "give --shape"),
        ("ragged.csv", text(CSV + "1,2\n"), "line 41 has 2 values"),
        ("hole.csv", text("1,2,,4,1,1\n"), "line 1 has '' where a number"),
        ("error.csv", text(CSV + "#VALUE!,1,1,1,1,1,1,1\n" + CSV), "line 41 has '#VALUE!'"),
        ("first-error.csv", text("#WERT!;1;1;1;1;1\n1;1;1;1;1;1\n"), "line 1 has '#WERT!'"),
        ("errors.csv", text(TITLES + "#N/A," * 7 + "#N/A\n" + CSV), "line 2 has '#N/A'"),
        ("missing.csv", text("NA," * 7 + "NA\n" + CSV), "line 1 has 'NA'"),
        ("bare-index.csv", indexed("", range(40)), "counts the rows"),
        ("frame.csv", indexed("frame,cx,cy,w,h,o,a,b,c", [7] * 40), "first column is 'frame'"),
        ("labels.txt", text("2 0.5 0.5 0.1 0.2 0.9\n0 0.3 0.5 0.1 0.2 0.8\n"), "label format"),
        ("words.txt", text("x=1 y=2 w=3 h=4\n" * 2), "no row of numbers"),
        ("results.csv", text("file,image,row,a,b,c,d,e,f\nx,0,0,1,1,1,1,1,1"), "holds detections"),
        ("first-thousands.csv", text('"1,234.5","1,234.5",1,1,1,1\n1,1,1,1,1,1\n'), "thousands separators"),
        ("thousands.csv", text("1;1;1;1;1;1\n1.234,5;1;1;1;1;1\n"), "thousands separators"),
        ("empty.csv", text(""), "holds 0"),
        ("cut.json", text("[[1, 2"), "Expecting"),
        ("cut.safetensors", text("12345678{"), "damaged"),
        ("model.onnx", text(""), "format is not known"),
    ],
)
def test_what_is_ambiguous_names_its_cause(tmp_path, name, save, advice):
    save(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}: .*{advice}"):
        read_prediction(tmp_path / name)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_code_in_a_torch_file_is_never_run(command):
    pytest.importorskip("torch").save(Trap(), "model.pt")
    assert "code is never loaded" in command("run", "model.pt").err
    assert not Path("ran").exists()


@pytest.mark.parametrize(("version", "status"), [("2.4.0", 2), ("2.9.1+cu128", 2), ("2.10.0a0", 2), ("2.10.0+cpu", 0)])
def test_a_torch_that_can_be_made_to_run_code_loads_nothing(command, monkeypatch, version, status):
    torch, loaded = pytest.importorskip("torch"), []
    torch.save(torch.from_numpy(HEAD), "head.pt")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    monkeypatch.setattr(torch, "load", lambda *_, **options: loaded.append(options) or torch.from_numpy(HEAD))
    outcome = command("run", "head.pt")
    assert (outcome.status, "upgrade to 2.10" in outcome.err, len(loaded)) == (status, status == 2, status == 0)


@pytest.mark.parametrize(("name", "most"), [("head.csv", 4), ("head.json", 8)])
@pytest.mark.parametrize("value", [0, 0.5, 0.123456789])
def test_text_takes_no_more_memory_than_its_limit_allows_for(tmp_path, name, most, value):
    row, path = ", ".join([str(value)] * 85), tmp_path / name
    path.write_text(f"{row}\n".replace(" ", "") * 3000 if name == "head.csv" else f"[{f'[{row}], ' * 3000}[{row}]]")
    tracemalloc.start()
    read_prediction(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < most * path.stat().st_size


def test_the_limits_on_text(tmp_path, monkeypatch):
    SAVED["nested.json"](tmp_path / "a.json")
    monkeypatch.setattr(tensors, "MAX_JSON_BYTES", 1000)
    with pytest.raises(ValueError, match="over the limit"):
        read_prediction(tmp_path / "a.json")
    (tmp_path / "a.csv").write_text(CSV.replace("\n", ","))
    monkeypatch.setattr(tables, "MAX_LINE", 1000)
    with pytest.raises(ValueError, match="one row to a line"):
        read_prediction(tmp_path / "a.csv", Source(shape=HEAD.shape))


def test_a_folder_goes_on_past_a_bad_file(command):
    for folder in ("in", "out"):
        Path(folder).mkdir()
    np.save("in/b.npy", HEAD)
    np.save("out/b.npy", nmsref.non_max_suppression(HEAD)[0])
    Path("in/a.csv").write_text("nonsense")
    Path("in/notes.md").write_text("not a tensor")
    ran, verified = command("run", "in"), command("verify", "in", "out")
    assert (ran.status, verified.status) == (2, 2)
    assert "a.csv" in ran.err
    assert "b.npy, image 0" in ran.out
    assert "Not read: in/a.csv" in verified.out
    assert "out: inconclusive" in verified.out
    assert "1 exact" in verified.out


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
def test_lying_headers_and_bombs_are_refused_under_a_cap_on_memory(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (1, 10**8, 6)})
    (tmp_path / "liar.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "liar.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
        archive.infolist()[0].file_size = 3 << 30  # What the directory of a real one says.
    code = "import resource as r; r.setrlimit(r.RLIMIT_DATA, (1 << 30, 1 << 30)); import nmsref.__main__"
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(
        [sys.executable, "-c", code, "run", "."], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr.count("header claims"), result.stderr.count("over the limit")) == (2, 2, 1)
