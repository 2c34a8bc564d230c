"""distcp between Apache HDFS and the system under test, with its checksum comparison on."""

import random
import re

import pytest

from harness import mapreduce

BLOCK_BYTES = 1 << 20
LENGTHS = {"empty": 0, "byte": 1, "sub/block": BLOCK_BYTES, "sub/é b": 3 * BLOCK_BYTES + 777}
FILES = {name: random.Random(length).randbytes(length) for name, length in LENGTHS.items()}
COMPOSITE = "-Ddfs.checksum.combine.mode=COMPOSITE_CRC"

pytestmark = pytest.mark.full


@pytest.fixture
def trees(request, cluster, reference, tmp_path):
    """The URLs of FILES on Apache HDFS, of a place for a copy, and of a place for its way back."""
    for name, data in FILES.items():
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / name).write_bytes(data)
    path = f"/distcp-{request.node.name}"
    reference.client.dfs(f"-Ddfs.blocksize={BLOCK_BYTES}", "-put", str(tmp_path / "tree"), path)
    return f"{reference.url}{path}", f"{cluster.url}{path}", f"{reference.url}{path}-back"


def distcp(cluster, *args):
    """The job's counts of files, by what it did with them."""
    log = mapreduce.run(cluster.client, "org.apache.hadoop.tools.DistCp", *args)
    return {name: int(count) for name, count in re.findall(r"^\s+(\w+ \w+)=(\d+)$", log, re.M)}


def assert_same_checksums(cluster, trees, *options):
    """distcp itself passes a file whose file system gives no checksum."""
    paths = [f"{tree}/{name}" for name in FILES for tree in trees]
    lines = cluster.client.dfs(*options, "-checksum", *paths).splitlines()
    sums = [line.split("\t", 1)[1] for line in lines]
    assert sums == [first for first in sums[:: len(trees)] for _ in trees]
    assert len(set(sums)) == len(FILES)


def download(cluster, tree, into):
    cluster.client.dfs("-get", tree, str(into))
    files = filter(lambda path: path.is_file(), into.rglob("*"))
    return {str(file.relative_to(into)): file.read_bytes() for file in files}


def test_a_tree_goes_there_and_back_with_its_attributes(cluster, trees, tmp_path):
    source, copy, back = trees
    dfs = cluster.client.dfs
    dfs("-chown", "-R", "alice:staff", f"{source}/sub")
    dfs("-chmod", "640", f"{source}/byte")
    assert distcp(cluster, "-prbugpcxt", source, copy)["Bytes Copied"] == sum(LENGTHS.values())
    assert distcp(cluster, "-prbugpcxt", "-atomic", copy, back)["Files Copied"] == len(FILES)
    assert download(cluster, back, tmp_path / "back") == FILES
    assert_same_checksums(cluster, trees)

    def attributes(tree):
        return dfs("-stat", "%n %a %u %g %r %o %b %Y", *(f"{tree}/{name}" for name in FILES))

    assert attributes(source) == attributes(copy) == attributes(back)


def test_an_update_finds_changes_by_checksum(cluster, trees, tmp_path):
    source, copy, _ = trees
    dfs = cluster.client.dfs
    distcp(cluster, "-pb", source, copy)
    dfs(f"-Ddfs.blocksize={BLOCK_BYTES}", "-put", "-f", "-", f"{copy}/byte", stdin="?")
    dfs("-touchz", f"{copy}/stray")
    dfs("-appendToFile", "-", f"{source}/sub/é b", stdin="more")
    counts = distcp(cluster, "-pb", "-update", "-append", source, copy)
    assert (counts["Files Copied"], counts["Bytes Copied"]) == (2, len("?") + len("more"))
    assert "Files Copied" not in distcp(cluster, "-pb", "-update", "-delete", source, copy)
    longer = {"sub/é b": FILES["sub/é b"] + b"more"}
    assert download(cluster, copy, tmp_path / "copy") == FILES | longer


def test_chunks_are_concatenated(cluster, trees):
    source, copy, back = trees
    split = ["-pb", "-blocksperchunk", "1"]
    assert distcp(cluster, *split, source, copy)["Files Copied"] > len(FILES)
    distcp(cluster, *split, copy, back)
    assert_same_checksums(cluster, trees)


def test_composite_checksums_compare_across_block_sizes(cluster, trees):
    source, copy, back = trees
    distcp(cluster, COMPOSITE, f"-Ddfs.blocksize={2 * BLOCK_BYTES}", "-pt", source, copy)
    distcp(cluster, COMPOSITE, "-pt", copy, back)
    assert cluster.client.dfs("-stat", "%o", f"{copy}/sub/block") == f"{2 * BLOCK_BYTES}\n"
    assert_same_checksums(cluster, trees, COMPOSITE)
