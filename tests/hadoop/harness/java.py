"""Java projects: the folders under java/, with their jars and their compiled sources."""

import functools
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from harness import process
from harness.cache import CACHE, SUITE, cached

MIN_JAVA = 17
MAX_JAVA = 21
"""The last long-term release that both Hadoop and HBase run on."""

SMALL_JVM = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
"""Options under which a short-lived JVM takes the least CPU."""

_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


def _version(home: Path) -> int:
    release = home / "release"
    if not (release.exists() and (home / "bin" / "javac").exists()):
        return 0
    found = re.search(r'JAVA_VERSION="(\d+)', release.read_text())
    return int(found[1]) if found else 0


@functools.cache
def java_home() -> Path:
    """A JDK: that of JAVA_HOME, of PATH or of the system, whichever is first to suit Hadoop."""
    homes = [Path(home) for home in [os.environ.get("JAVA_HOME")] if home]
    homes += [Path(javac).resolve().parent.parent for javac in [shutil.which("javac")] if javac]
    homes += sorted(Path("/usr/lib/jvm").glob("*"))
    usable = [home for home in homes if _version(home) >= MIN_JAVA]
    if not usable:
        raise process.HarnessError(f"install a JDK {MIN_JAVA} or later, or name it in JAVA_HOME")
    return min(usable, key=lambda home: _version(home) > MAX_JAVA)


@dataclass(frozen=True)
class Project:
    """The folder java/NAME. It may have a pom.xml that pins jars, and sources that use them.

    Both are fetched or compiled at first use, and again after a change.
    """

    name: str
    base: "Project | None" = None
    """Its class path follows this project's own."""

    @property
    def folder(self) -> Path:
        return SUITE / "java" / self.name

    def jars(self) -> list[Path]:
        """What the pom.xml asks for, with all that it depends on."""
        pom = self.folder / "pom.xml"
        if not pom.exists():
            return []

        def fetch(into: Path) -> None:
            # Maven writes beside the POM that it is given.
            shutil.copy(pom, into)
            options = [f"-Dmaven.repo.local={CACHE / 'maven'}", f"-DoutputDirectory={into}"]
            env = {"JAVA_HOME": str(java_home()), "MAVEN_OPTS": " ".join(SMALL_JVM)}
            process.run(["mvn", "-B", "-q", *options, _COPY_JARS], cwd=into, env=env)

        return sorted(cached(f"jars/{self.name}", [pom], fetch).glob("*.jar"))

    def classpath(self) -> list[Path]:
        # A jar of sources would bring its own core-site.xml.
        paths = [jar for jar in self.jars() if not jar.stem.endswith("sources")]
        paths += self.base.classpath() if self.base else []
        sources = sorted(self.folder.rglob("*.java"))
        if not sources:
            return paths

        def compile_sources(into: Path) -> None:
            options = [f"-J{option}" for option in SMALL_JVM]
            options += ["--release", str(MIN_JAVA), "-encoding", "UTF-8", "-proc:none"]
            javac = java_home() / "bin" / "javac"
            process.run([javac, *options, "-cp", joined(paths), "-d", into, *sources])

        inputs = [*sources, *self.folder.glob("pom.xml")]
        return [cached(f"classes/{self.name}", inputs, compile_sources), *paths]

    def command(self, conf: Path, main: str, *args: str, jvm: Sequence[str] = ()) -> list[str]:
        """The command line of a class, under the Hadoop configuration in the folder `conf`."""
        java = str(java_home() / "bin" / "java")
        classpath = joined([conf, *self.classpath()])
        return [java, *SMALL_JVM, "-Dfile.encoding=UTF-8", *jvm, "-cp", classpath, main, *args]


HADOOP = Project("hadoop")
"""Apache HDFS: its servers, client, shell and test suites."""


def joined(paths: Sequence[Path]) -> str:
    return os.pathsep.join(map(str, paths))


def write_conf(conf: Path, settings: Mapping[str, object]) -> None:
    """Makes a folder of Hadoop configuration, which logs warnings to standard error."""
    root = ElementTree.Element("configuration")
    for name, value in settings.items():
        setting = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(setting, "name").text = name
        ElementTree.SubElement(setting, "value").text = str(value)
    conf.mkdir(parents=True, exist_ok=True)
    # hdfs-default.xml loads between the two, and would undo a `dfs.` key of the first.
    for name in ("core-site.xml", "hdfs-site.xml"):
        ElementTree.ElementTree(root).write(conf / name)
    shutil.copy(HADOOP.folder / "log4j.properties", conf)
