"""A Python that was compiled without libbz2, liblzma and libzstd."""

import json
import zipfile

import pytest

from tests.readers.support import COMPRESSORS, encode_tar
from tests.support import run_python

SCRIPT = """
import json, os, sys
for name in ("bz2", "lzma", "compression.zstd"):
    sys.modules.pop(name, None)
sys.modules.update(_bz2=None, _lzma=None, _zstd=None)
os.chdir(sys.argv[1])
import tfpipe, tfpipe.cli.main
results = {}
for index, name in enumerate(sys.argv[2:]):
    try:
        tfpipe.build(text=name, output_dir=f"out{index}")
        results[name] = tfpipe.load(f"out{index}").vocab[4:]
    except tfpipe.Error as error:
        results[name] = str(error)
print(json.dumps(results))
"""


@pytest.mark.process
def test_missing_codec_affects_only_its_files(tmp_path):
    (tmp_path / "a.txt").write_text("word\n")
    for extension, compress in COMPRESSORS.items():
        (tmp_path / f"a{extension}").write_bytes(compress(b"word\n"))
    (tmp_path / "a.tar.xz").write_bytes(encode_tar({"a.txt": "word\n"}, "xz"))
    (tmp_path / "truncated.gz").write_bytes((tmp_path / "a.gz").read_bytes()[:-4])
    for name, method in [("deflate.zip", zipfile.ZIP_DEFLATED), ("lzma.zip", zipfile.ZIP_LZMA)]:
        with zipfile.ZipFile(tmp_path / name, "w", method) as archive:
            archive.writestr("a.txt", "word\n")
    results = json.loads(run_python("-c", SCRIPT, tmp_path, *(path.name for path in tmp_path.iterdir())).stdout)
    for name in ("a.txt", "a.gz", "deflate.zip"):
        assert results[name] == ["word"]
    for name, module in [("a.bz2", "bz2"), ("a.xz", "lzma"), ("a.tar.xz", "lzma"), ("a.zst", "compression.zstd")]:
        assert results[name].startswith(f"{name} is compressed with")
        assert f"built without the module {module}" in results[name]
    assert "(missing) lzma module" in results["lzma.zip"]
    assert "truncated" in results["truncated.gz"]
