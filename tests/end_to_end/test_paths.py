"""Every kind of input, as Windows saves it, under a path with spaces and Chinese characters."""

import pytest
from manual import SMALL, write_files
from support import ROOT, Stored, finish, flags, parameters, start, with_store

pytestmark = pytest.mark.thorough

PLACE = "我的 文件 (1)"
FILES = {
    "compare": "model=net.py:build candidate_model=port.py:build weights=net.pt inputs=batch.npz "
    "name_map=names.yaml config=options.yaml",
    "profile-ops": "spec=my-ops.yaml",
    "train-crnn": "data=labels.txt val_data=uw3/val alphabet=alphabet.txt output_dir=out "
    "config=rate.yaml",
    "pointcloud": "config_file=config.py input=scan.csv save_logits=logits.npy",
}


@pytest.mark.parametrize("recipe", FILES)
def test_it_gives_one_result_directly_and_through_mlflow_run(tmp_path, recipe):
    (folder := tmp_path / PLACE).mkdir()
    write_files(folder)
    (folder / "options.yaml").write_text("# 选项\nseed: 7\n")
    (folder / "rate.yaml").write_text("lr: 1e-3\n")
    (folder / "alphabet.txt").write_text("0\n1\n2\n3\n")
    (folder / "scan.csv").write_text("X;Y;Z\n" + "".join(f"0,{n};0;{n % 2}\n" for n in range(400)))
    for path in (p for p in folder.iterdir() if p.suffix in (".py", ".yaml", ".txt", ".csv")):
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    options = dict(item.split("=") for item in SMALL[recipe].split() if "input_shape" not in item)
    options |= {k: f"{PLACE}/{v}" for k, v in (item.split("=") for item in FILES[recipe].split())}
    launch = ["run", ROOT, "-e", recipe, "--env-manager", "local", *parameters(options)]
    with_store(tmp_path)
    for words in (["samerun", recipe, *flags(options)], ["mlflow", *launch]):
        done = finish(start(tmp_path, *words))
        assert done.returncode == 0, done.stderr
    ids = [run.info.run_id for run in Stored(tmp_path).parents()]
    done = finish(start(tmp_path, "samerun", "diff", *ids))
    assert "Verdict    identical" in done.stdout, done.stdout
