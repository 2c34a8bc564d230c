"""The messages that the `hadoop` crate declares, against the descriptors in Hadoop's jars."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest

from harness import process
from harness.cache import ROOT
from harness.java import HADOOP, Project

pytestmark = pytest.mark.ringfs_only

SOURCES = ROOT / "hadoop" / "src"
CLASSES = [
    "ha.proto.HAServiceProtocolProtos",
    "hdfs.protocol.proto.ClientNamenodeProtocolProtos",
    "hdfs.protocol.proto.ClientDatanodeProtocolProtos",
    "hdfs.protocol.proto.DataTransferProtos",
    "hdfs.protocol.proto.NamenodeProtocolProtos",
    "ipc.protobuf.IpcConnectionContextProtos",
    "ipc.protobuf.ProtobufRpcEngine2Protos",
    "ipc.protobuf.RpcHeaderProtos",
    "security.proto.RefreshUserMappingsProtocolProtos",
    "tools.proto.GetUserMappingsProtocolProtos",
]
SERVICES = {
    "CLIENT": "ClientNamenodeProtocol",
    "NAMENODE": "NamenodeProtocolService",
    "HA": "HAServiceProtocolService",
    "GROUPS": "GetUserMappingsProtocolService",
    "REFRESH": "RefreshUserMappingsProtocolService",
}
ANY_NAME = "subject"
ONLY_READ = re.compile(r"Op(Read|Write|Transfer)Block|OpBlockChecksum|\w*Request|\w*Header|XAttr")
"""Messages of which a server may ignore required fields, where no method says so."""


class Field(NamedTuple):
    name: str
    label: str
    kind: str
    of: str


@dataclass
class Schema:
    messages: dict[str, dict[int, Field]] = field(default_factory=dict)
    methods: dict[tuple[str, str], tuple[str, str]] = field(default_factory=dict)
    """The request and the response, by service and name."""


def plain(name: str) -> str:
    return name.removeprefix("r#").removesuffix("Proto").replace("_", "").lower()


@pytest.fixture(scope="module")
def theirs(tmp_path_factory) -> Schema:
    classes = [f"org.apache.hadoop.{name}" for name in CLASSES]
    project = Project("descriptors", base=HADOOP)
    command = project.command(tmp_path_factory.mktemp("conf"), "Descriptors", *classes)
    schema = Schema()
    for line in process.run(command).stdout.splitlines():
        match line.split():
            case ["message", name]:
                schema.messages[name] = {}
            case ["field", message, tag, name, label, kind, of]:
                kind = "int32" if kind == "ENUM" else kind.lower()
                schema.messages[message][int(tag)] = Field(name, label, kind, of)
            case ["method", service, name, request, response]:
                schema.methods[service, name] = (request, response)
    return schema


def declared_fields(body: str) -> dict[int, Field]:
    fields = {}
    for text in filter(str.strip, re.sub(r"///.*", "", body).split(",")):
        found = re.fullmatch(r"(\d+) ([\w#]+): (\w+) (\w+)(?:<(\w+)>)?", text.strip())
        assert found, f"cannot read the field {text}"
        fields[int(found[1])] = Field(found[2], found[3], found[4], found[5])
    return fields


@pytest.fixture(scope="module")
def ours() -> Schema:
    schema = Schema()
    text = "".join(path.read_text() for path in sorted(SOURCES.rglob("*.rs")))
    for block in re.findall(r"^messages! \{$(.*?)^\}", text, re.M | re.S):
        for name, body in re.findall(r"^    (\w+) \{(.*?)\}", block, re.M | re.S):
            assert name not in schema.messages, f"{name} is declared twice"
            schema.messages[name] = declared_fields(body)
    row = r'^        ([A-Z]+) "(\w+)" \w+\((\w+)\) -> (\w+);'
    for protocol, name, request, response in re.findall(row, text, re.M):
        schema.methods[SERVICES[protocol], name] = (request, response)
    return schema


def compare(ours: Schema, theirs: Schema, our: str, their: str, is_sent: bool) -> set[str]:
    """Checks one message and those within it, and gives all their names."""
    mine, others, checked = ours.messages[our], theirs.messages[their], {our}
    for tag, declared in mine.items():
        where = f"{our}.{declared.name} as field {tag} of {their}"
        assert tag in others, where
        described = others[tag]
        assert plain(declared.name) in (ANY_NAME, plain(described.name)), where
        assert (declared.label, declared.kind) == (described.label, described.kind), where
        if declared.of:
            checked |= compare(ours, theirs, declared.of, described.of, is_sent)
    missing = [it.name for tag, it in others.items() if it.label == "required" and tag not in mine]
    assert not (is_sent and missing), f"Java cannot parse {our} as {their} without {missing}"
    return checked


def test_every_message_agrees_with_its_descriptor(ours, theirs):
    checked = set()
    for method, (request, response) in ours.methods.items():
        their_request, their_response = theirs.methods[method]
        checked |= compare(ours, theirs, request, their_request, is_sent=False)
        checked |= compare(ours, theirs, response, their_response, is_sent=True)
    by_name = {plain(name): name for name in theirs.messages}
    for name in ours.messages.keys() - checked:
        compare(ours, theirs, name, by_name[plain(name)], is_sent=not ONLY_READ.fullmatch(name))


def test_every_method_of_client_protocol_is_served_or_refused_by_name(ours, theirs):
    table = (SOURCES / "namenode" / "methods.rs").read_text()
    unbuilt = set(re.findall(r"\w+", table[table.index("pub const UNBUILT") :]))
    methods = {method for method in theirs.methods if method[0] == SERVICES["CLIENT"]}
    assert len(methods) == 111
    assert {name for _, name in methods - ours.methods.keys()} - unbuilt == set()
