"""The commands that test_clients.py describes, on hdfs-native."""

import sys
from pathlib import Path

from hdfs_native import Client, WriteOptions


def send(writer, local, sync_bytes):
    with writer, Path(local).open("rb") as source:
        while piece := source.read(sync_bytes or -1):
            writer.write(piece)
            if sync_bytes:
                writer.hsync()


def main(url, *command):
    client = Client(url)
    match command:
        case ["create", path, local, sync_bytes, block_bytes]:
            options = WriteOptions(block_size=int(block_bytes))
            send(client.create(path, options), local, int(sync_bytes))
        case ["append", path, local, sync_bytes]:
            send(client.append(path), local, int(sync_bytes))
        case ["read", path, local]:
            Path(local).write_bytes(client.read(path).readall())
        case ["read", path, local, offset, length]:
            Path(local).write_bytes(client.read(path).read_range(int(offset), int(length)))
        case ["list", path]:
            for status in client.list_status(path):
                print(Path(status.path).name, status.length)
        case ["mkdir", path]:
            client.mkdirs(path, create_parent=True)
        case ["rename", source, target]:
            client.rename(source, target)
        case ["delete", path]:
            client.delete(path, recursive=True)
        case _:
            sys.exit(f"unknown command: {command}")


if __name__ == "__main__":
    main(*sys.argv[1:])
