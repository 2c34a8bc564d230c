//! The error that crosses the network: a kind for programs, and a message for people.

use std::io;

use rkyv::{Archive, Deserialize, Serialize};

use crate::NodeId;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. The position of a variant is its wire code, so only append.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The path or file does not exist.
    NotFound,
    /// The path exists already.
    AlreadyExists,
    /// A component that must be a directory is a file.
    NotADirectory,
    /// The operation needs a file.
    IsADirectory,
    /// The directory has entries.
    NotEmpty,
    /// The path is malformed, or past a limit.
    InvalidPath,
    /// An argument is out of range, or contradicts another.
    InvalidArgument,
    /// The caller may not do this.
    PermissionDenied,
    /// Another writer holds the file's lease, or the file is being recovered.
    Busy,
    /// The caller no longer holds the file's lease.
    LeaseLost,
    /// No disk has room.
    NoSpace,
    /// No DataNode can take a block, or no replica of one can be reached.
    NoReplicas,
    /// This NameNode does not lead. Nothing was changed, or the retry will be recognized.
    NotLeader,
    /// The peer cannot be reached, or cannot answer now. The outcome is unknown.
    Unavailable,
    /// The DataNode does not have the replica, or not all that was asked of it.
    MissingReplica,
    /// The replica and the request belong to different generations of the block.
    StaleStamp,
    /// Bytes do not match their checksum.
    Corrupt,
    /// The peer is another cluster, another node or another kind of node.
    WrongPeer,
    /// The peer broke the protocol.
    Protocol,
    /// A device or a local file failed.
    Io,
    /// An operator has made the namespace read-only.
    SafeMode,
    /// A name that a Hadoop client wants to make is past the limit.
    NameTooLong,
    /// One of HDFS's rules forbids the call, and Hadoop's clients know no finer kind for it.
    Refused,
}

/// Whom an error points at.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Culprit {
    /// The address of the NameNode that probably leads.
    Leader(String),
    /// The DataNode of a write chain that failed.
    Node(NodeId),
}

/// A failure, whose message names the cause.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub culprit: Option<Culprit>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), culprit: None }
    }

    /// Names the failed DataNode, unless one further down the chain is named already.
    #[must_use]
    pub fn blame(mut self, node: NodeId) -> Self {
        self.culprit.get_or_insert(Culprit::Node(node));
        self
    }

    /// Puts what was being done in front of the message.
    #[must_use]
    pub fn context(mut self, what: impl std::fmt::Display) -> Self {
        self.message = format!("{what}: {}", self.message);
        self
    }
}

/// Builds an [`Error`](crate::Error) from the name of a kind and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`](crate::Error) unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error!($kind, $($message)+).into());
        }
    };
}

const IO_KINDS: [(ErrorKind, io::ErrorKind); 9] = [
    (ErrorKind::NotFound, io::ErrorKind::NotFound),
    (ErrorKind::AlreadyExists, io::ErrorKind::AlreadyExists),
    (ErrorKind::NotADirectory, io::ErrorKind::NotADirectory),
    (ErrorKind::IsADirectory, io::ErrorKind::IsADirectory),
    (ErrorKind::NotEmpty, io::ErrorKind::DirectoryNotEmpty),
    (ErrorKind::InvalidPath, io::ErrorKind::InvalidFilename),
    (ErrorKind::PermissionDenied, io::ErrorKind::PermissionDenied),
    (ErrorKind::NoSpace, io::ErrorKind::StorageFull),
    (ErrorKind::Busy, io::ErrorKind::ResourceBusy),
];

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast::<Self>().unwrap_or_else(|error| {
            let known = IO_KINDS.iter().find(|(_, kind)| *kind == error.kind());
            Self::new(known.map_or(ErrorKind::Io, |(kind, _)| *kind), error.to_string())
        })
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let known = IO_KINDS.iter().find(|(kind, _)| *kind == error.kind);
        Self::new(known.map_or(io::ErrorKind::Other, |(_, kind)| *kind), error)
    }
}
