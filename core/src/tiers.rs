//! Kinds of device, and the policies that choose among them.

use std::fmt;
use std::str::FromStr;

use rkyv::{Archive, Deserialize, Serialize};

use crate::{Error, Result, error};

/// Declares an enum whose variants have names for users.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident, $what:literal { $($(#[$about:meta])* $variant:ident $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Archive, Serialize, Deserialize, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $text)] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        /// Takes either case, as Hadoop's tools write names in capitals.
        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                let found = Self::ALL.iter().find(|it| it.name().eq_ignore_ascii_case(text));
                found.copied().ok_or_else(|| {
                    let names = [$($text),*].join(", ");
                    error!(InvalidArgument, "there is no {} {text:?}; choose from {names}", $what)
                })
            }
        }
    };
}

named!(
    /// A kind of device. The fastest is the least.
    Class, "device class" {
        /// It loses its contents with the power.
        Memory "memory",
        Nvme "nvme",
        Ssd "ssd",
        Hdd "hdd",
        Archive "archive",
    }
);

impl Class {
    /// Whether its devices seek, and so want few, large and sorted operations.
    pub fn spins(self) -> bool {
        self >= Self::Hdd
    }
}

named!(
    /// Says which classes hold the replicas of a file.
    Policy, "storage policy" {
        Hot "hot",
        Warm "warm",
        Cold "cold",
        AllSsd "all_ssd",
        OneSsd "one_ssd",
        LazyPersist "lazy_persist",
        /// Blocks rise and sink with their heat and age.
        Auto "auto",
    }
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_parse_in_either_case() {
        assert_eq!("ALL_SSD".parse(), Ok(Policy::AllSsd));
        assert!(Class::ALL.iter().all(|class| class.name().parse() == Ok(*class)));
        let refusal = "tepid".parse::<Policy>().unwrap_err().message;
        assert!(refusal.contains("\"tepid\"") && refusal.contains("hot, warm"), "{refusal}");
    }
}
