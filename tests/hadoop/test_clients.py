"""Clients that share no code with Hadoop: hdfs-native (Rust) and colinmarc/hdfs (Go).

Each has a small program, which takes the cluster's URL and one of these commands:

    create PATH LOCAL SYNC_BYTES BLOCK_BYTES    append PATH LOCAL SYNC_BYTES
    read PATH LOCAL [OFFSET LENGTH]             list|mkdir|delete PATH    rename PATH TARGET

A writer calls hsync after every SYNC_BYTES, or never if that is 0.
"""

import getpass
import random
import uuid

import pytest

from harness import process, programs

BLOCK_BYTES = 256 * 1024
CHUNK_BYTES = 512


class Program:
    def __init__(self, command, cluster, folder):
        self.command = [*command, cluster.url]
        self.cluster = cluster
        self.local = folder / "bytes"
        self.home = f"/clients/{uuid.uuid4()}"
        self.run("mkdir", self.home)

    def run(self, *args):
        env = {"HADOOP_USER_NAME": getpass.getuser(), "HADOOP_CONF_DIR": str(self.local.parent)}
        return process.run([*self.command, *map(str, args)], env=env, timeout_s=120).stdout

    def create(self, name, data, sync_bytes=0):
        self.local.write_bytes(data)
        self.run("create", f"{self.home}/{name}", self.local, sync_bytes, BLOCK_BYTES)

    def append(self, name, data, sync_bytes=0):
        self.local.write_bytes(data)
        self.run("append", f"{self.home}/{name}", self.local, sync_bytes)

    def read(self, name, *offset_and_length):
        self.local.unlink(missing_ok=True)
        self.run("read", f"{self.home}/{name}", self.local, *offset_and_length)
        return self.local.read_bytes()

    def list(self):
        return sorted(self.run("list", self.home).splitlines())


@pytest.fixture(scope="module", params=[1, 3], ids="{}-datanodes".format)
def target(request, new_module_cluster):
    if request.param == 1:
        return request.getfixturevalue("cluster")
    return new_module_cluster(datanodes=request.param)


@pytest.fixture(params=["hdfs_native", pytest.param("colinmarc", marks=pytest.mark.full)])
def program(request, target, tmp_path):
    build = programs.go if request.param == "colinmarc" else programs.python
    return Program(build(request.param), target, tmp_path)


def noise(length):
    return random.Random(length).randbytes(length)


def test_files_read_back(program):
    for length in (0, 1, CHUNK_BYTES, BLOCK_BYTES, 3 * BLOCK_BYTES + 777):
        program.create(length, noise(length))
        assert program.read(length) == noise(length)


def test_ranges_read_back(program):
    data = noise(3 * BLOCK_BYTES + 777)
    program.create("file", data)
    for offset, length in ((1, 1), (700, 70_000), (BLOCK_BYTES - 5, 10), (len(data) - 9, 9)):
        assert program.read("file", offset, length) == data[offset : offset + length]


@pytest.mark.parametrize("sync_bytes", [0, 30_001])
def test_appends_start_anywhere(program, sync_bytes):
    # In an empty file, within a chunk, at the end of a chunk, and at the end of a block.
    ends = [100, 300, 2 * CHUNK_BYTES, BLOCK_BYTES, 2 * BLOCK_BYTES + 5, 3 * BLOCK_BYTES + 9]
    data = noise(ends[-1])
    program.create("file", b"")
    for start, end in zip([0, *ends], ends, strict=False):
        program.append("file", data[start:end], sync_bytes)
        assert program.read("file") == data[:end]


def test_a_file_is_shared_with_the_java_client(program, tmp_path):
    first, second, third = noise(BLOCK_BYTES + 1), noise(1000), noise(BLOCK_BYTES + 2)
    dfs, path = program.cluster.client.dfs, f"{program.home}/file"
    program.create("file", first)
    (tmp_path / "second").write_bytes(second)
    dfs("-appendToFile", str(tmp_path / "second"), path)
    program.append("file", third)
    dfs("-get", path, str(tmp_path / "whole"))
    assert (tmp_path / "whole").read_bytes() == first + second + third
    assert program.read("file") == first + second + third


def test_names_change_and_errors_are_understood(program):
    program.create("a", b"1")
    program.create("b", b"22")
    with pytest.raises(process.HarnessError, match=r"FileExistsError|file already exists"):
        program.create("a", b"333")
    program.run("rename", f"{program.home}/b", f"{program.home}/c")
    assert program.list() == ["a 1", "c 2"]
    program.run("delete", f"{program.home}/a")
    assert program.list() == ["c 2"]
    with pytest.raises(process.HarnessError, match=r"FileNotFoundError|file does not exist"):
        program.read("a")
