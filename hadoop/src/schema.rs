//! Declares protobuf messages. `tests/hadoop/test_messages.py` reads the declarations, and compares
//! them with the descriptors in Hadoop's jars.

use prost::Message;
use ringfs_core::{Result, error};

/// A message that `messages!` declared.
pub trait Shaped: Message + Default {
    const NAME: &'static str;

    fn parse(bytes: &[u8]) -> Result<Self> {
        Self::decode(bytes).map_err(|cause| error!(Protocol, "malformed {}: {cause}", Self::NAME))
    }
}

/// Declares messages, with only the fields that we read or write.
///
/// A field is `TAG name: LABEL KIND`, where the label is `required`, `optional` or `repeated`, and
/// the kind is a protobuf scalar or `message<Type>`. An enum is an `int32`. Fields have Hadoop's
/// names in snake case, but for `subject`, which stands for any name.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$note:meta])* $tag:literal $field:ident: $label:ident $kind:ident $(<$of:ty>)?),* $(,)?
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {$(
            $(#[$note])*
            #[prost($kind, $label, tag = $tag)]
            pub $field: $crate::schema::rust_type!($label $kind $($of)?),
        )*}

        impl $crate::schema::Shaped for $name {
            const NAME: &'static str = stringify!($name);
        }
    )*};
}

macro_rules! rust_type {
    (required $($kind:tt)+) => { $crate::schema::rust_type!($($kind)+) };
    (optional $($kind:tt)+) => { Option<$crate::schema::rust_type!($($kind)+)> };
    (repeated $($kind:tt)+) => { Vec<$crate::schema::rust_type!($($kind)+)> };
    (message $of:ty) => { $of };
    (bool) => { bool };
    (string) => { String };
    (bytes) => { Vec<u8> };
    (int32) => { i32 };
    (sint32) => { i32 };
    (sfixed32) => { i32 };
    (uint32) => { u32 };
    (int64) => { i64 };
    (sint64) => { i64 };
    (sfixed64) => { i64 };
    (uint64) => { u64 };
}

pub(crate) use {messages, rust_type};
