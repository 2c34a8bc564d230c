//! JVMs that run the classes of `perf/java` over Hadoop's jars.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;

use bytesize::ByteSize;
use ringfs_core::{Error, Result, error};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::ChildStdout;

use crate::scratch::Scratch;
use crate::waiter::Waiter;

/// Hadoop's configuration.
pub type Settings = BTreeMap<&'static str, String>;

const SOURCES: [(&str, &str); 6] = [
    ("Driver.java", include_str!("../java/Driver.java")),
    ("Files.java", include_str!("../java/Files.java")),
    ("Gaps.java", include_str!("../java/Gaps.java")),
    ("Loads.java", include_str!("../java/Loads.java")),
    ("Node.java", include_str!("../java/Node.java")),
    ("Stream.java", include_str!("../java/Stream.java")),
];
pub const HARNESS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/hadoop/run");
const LOG_LINES: usize = 40;

/// With no line for each call or block, which would slow HDFS.
const LOG4J: &str = "log4j.rootLogger=WARN,err
log4j.appender.err=org.apache.log4j.ConsoleAppender
log4j.appender.err.Target=System.err
log4j.appender.err.layout=org.apache.log4j.SimpleLayout
";

#[derive(Clone)]
pub struct Java {
    classes: Rc<Scratch>,
    jars: String,
    heap: ByteSize,
    /// The folder of `libhadoop.so`.
    library: Option<PathBuf>,
}

impl Java {
    /// Compiles the classes into a folder under `dir`. Without `jars`, it takes the test suite's.
    pub fn compile(
        jars: Option<&str>,
        heap: ByteSize,
        dir: &Path,
        waiter: &Waiter,
    ) -> Result<Self> {
        let jars = match jars {
            Some(jars) => jars.into(),
            None => waiter
                .output(tokio::process::Command::new(HARNESS).arg("classpath"))
                .map_err(|error| error.context("cannot get Hadoop's jars; give --classpath"))?,
        };
        let classes = Rc::new(Scratch::new(dir)?);
        let java = Self { classes, jars: jars.trim().into(), heap, library: None };
        let mut javac = tokio::process::Command::new(tool("javac"));
        javac.args(["-proc:none", "-cp", &java.jars, "-d"]).arg(java.classes.path());
        for (name, text) in SOURCES {
            let path = java.classes.path().join(name);
            fs::write(&path, text)?;
            javac.arg(path);
        }
        let compiled = waiter.output(&mut javac);
        compiled
            .map_err(|error| error.context("a JDK 17 or later and Hadoop's jars are needed"))?;
        Ok(java)
    }

    /// The same with `libhadoop.so`, for servers and for clients. Without a `folder` it takes the
    /// test suite's library, and for clients the older jars that match it.
    pub fn with_library(&self, folder: Option<&Path>, waiter: &Waiter) -> Result<[Self; 2]> {
        let with = |folder: &Path, jars: &str| {
            let found = folder.join("libhadoop.so").metadata();
            found
                .map_err(|cause| error!(Io, "no libhadoop.so in {}: {cause}", folder.display()))?;
            Ok::<_, Error>(Self { library: Some(folder.into()), jars: jars.into(), ..self.clone() })
        };
        if let Some(folder) = folder {
            return with(folder, &self.jars).map(|java| [java.clone(), java]);
        }
        let lines = waiter.output(tokio::process::Command::new(HARNESS).arg("libhadoop"));
        let lines = lines.map_err(|it| it.context("cannot get libhadoop.so; give --libhadoop"))?;
        let (folder, jars) = lines.trim().split_once('\n').unwrap_or_default();
        Ok([with(folder.as_ref(), &self.jars)?, with(folder.as_ref(), jars)?])
    }

    /// It is removed with the classes.
    pub fn folder(&self) -> &Path {
        self.classes.path()
    }

    pub fn options(&self) -> [String; 5] {
        let heap_mib = self.heap.0 >> 20;
        [
            format!("-Xms{heap_mib}m"),
            format!("-Xmx{heap_mib}m"),
            "-XX:+UseParallelGC".into(),
            "-XX:+AlwaysPreTouch".into(),
            // A compiler thread that ended would take the record of its time with it.
            "-XX:-UseDynamicNumberOfCompilerThreads".into(),
        ]
    }

    /// The versions of Java and of Hadoop.
    pub fn versions(&self, waiter: &Waiter) -> Result<[String; 2]> {
        let first_line = |arguments: &[&str]| {
            let text = waiter.output(tokio::process::Command::new(tool("java")).args(arguments))?;
            Ok::<_, Error>(text.lines().next().unwrap_or_default().to_owned())
        };
        let hadoop = first_line(&["-cp", &self.jars, "org.apache.hadoop.util.VersionInfo"])?;
        Ok([first_line(&["--version"])?, hadoop])
    }

    /// Starts a class with its arguments. The new `folder` gets all that it writes.
    pub fn spawn(&self, folder: PathBuf, settings: &Settings, class: &[&str]) -> Result<Jvm> {
        let (conf, log) = (folder.join("conf"), folder.join("log"));
        write_conf(&conf, settings)?;
        let classes = self.classes.path().display();
        let mut command = Command::new(tool("java"));
        command.args(self.options());
        command.args(self.library.iter().map(|it| format!("-Djava.library.path={}", it.display())));
        // The report of a crash would else go to the working directory.
        command.arg(format!("-XX:ErrorFile={}", log.with_file_name("crash").display()));
        // Hadoop's settings default to folders under `hadoop.tmp.dir`.
        for key in ["hadoop.tmp.dir", "hadoop.log.dir", "java.io.tmpdir", "user.home"] {
            command.arg(format!("-D{key}={}", folder.display()));
        }
        // Else the JVM keeps a mapped file in /tmp, which stalls it and outlives a kill.
        command.arg("-XX:-UsePerfData");
        command.arg("-cp").arg(format!("{}:{classes}:{}", conf.display(), self.jars)).args(class);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        let child = command.spawn().map_err(|cause| Error::from(cause).context("java"))?;
        Ok(Jvm { child, lines: None, folder })
    }
}

/// It is killed when it is dropped, and ends by itself when this process does.
pub struct Jvm {
    child: Child,
    lines: Option<Lines<BufReader<ChildStdout>>>,
    pub folder: PathBuf,
}

impl Jvm {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn write_line(&mut self, line: &str) -> Result<()> {
        let input = self.child.stdin.as_mut().expect("it is piped");
        input.write_all(format!("{line}\n").as_bytes()).map_err(|_| self.ended())
    }

    pub async fn read_line(&mut self) -> Result<String> {
        if let Some(output) = self.child.stdout.take() {
            self.lines = Some(BufReader::new(ChildStdout::from_std(output)?).lines());
        }
        let line = self.lines.as_mut().expect("it is piped").next_line().await?;
        line.ok_or_else(|| self.ended())
    }

    /// The failure of a JVM that has ended, in its own last words.
    pub fn ended(&self) -> Error {
        let log = fs::read(self.folder.join("log")).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<&str> = log.lines().filter(|line| !line.starts_with('\t')).collect();
        let name = self.folder.file_name().unwrap_or_default().display();
        let tail = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n");
        error!(Io, "the JVM of {name} has ended:\n{tail}")
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn tool(name: &str) -> PathBuf {
    let home = std::env::var_os("JAVA_HOME").filter(|home| !home.is_empty());
    home.map_or_else(|| name.into(), |home| Path::new(&home).join("bin").join(name))
}

/// Both files, so that they hide those in Hadoop's test jars. No value needs escaping.
fn write_conf(conf: &Path, settings: &Settings) -> Result<()> {
    let properties: String = (settings.iter())
        .map(|(key, value)| {
            format!("<property><name>{key}</name><value>{value}</value></property>")
        })
        .collect();
    fs::create_dir_all(conf)?;
    for name in ["core-site.xml", "hdfs-site.xml"] {
        fs::write(conf.join(name), format!("<configuration>{properties}</configuration>"))?;
    }
    Ok(fs::write(conf.join("log4j.properties"), LOG4J)?)
}
