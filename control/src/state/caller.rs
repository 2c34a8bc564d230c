//! Who makes a call.

use ringfs_core::{Error, ErrorKind};
use rkyv::{Archive, Deserialize, Serialize};

/// Its members may do anything, as the superuser may.
pub const SUPERGROUP: &str = "supergroup";

/// A user, and the groups that the leader found for it. Both are logged with each mutation, so
/// that every member judges it alike.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Caller {
    user: String,
    /// Each ends with a NUL, which no name has.
    groups: String,
}

impl Caller {
    pub fn new<'a>(user: impl Into<String>, groups: impl IntoIterator<Item = &'a str>) -> Self {
        let groups = groups.into_iter().flat_map(|group| [group, "\0"]).collect();
        Self { user: user.into(), groups }
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.groups.split_terminator('\0')
    }

    pub(super) fn is_in(&self, group: &str) -> bool {
        self.groups().any(|own| own == group)
    }
}

/// A user with no groups.
impl<Name: Into<String>> From<Name> for Caller {
    fn from(user: Name) -> Self {
        Self::new(user, [])
    }
}

/// Both protocols run the same operations. Hadoop's clients expect a few other rules and errors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Native,
    Hadoop,
}

/// A caller, as the rules see it.
#[derive(Clone, Copy)]
pub struct Who<'a> {
    pub caller: &'a Caller,
    pub is_super: bool,
    pub protocol: Protocol,
}

impl Who<'_> {
    pub fn is_hadoop(self) -> bool {
        self.protocol == Protocol::Hadoop
    }

    /// A refusal whose kind depends on the protocol.
    pub fn refusal(self, native: ErrorKind, hadoop: ErrorKind, message: String) -> Error {
        Error::new(if self.is_hadoop() { hadoop } else { native }, message)
    }
}

/// As `ensure!`, with one kind for native callers and another for Hadoop's.
macro_rules! require {
    ($who:expr, $condition:expr, $native:ident | $hadoop:ident, $($message:tt)+) => {
        if !$condition {
            use ringfs_core::ErrorKind;
            let message = format!($($message)+);
            return Err($who.refusal(ErrorKind::$native, ErrorKind::$hadoop, message).into());
        }
    };
}

pub(super) use require;
