//! Declares protobuf messages, and keeps their shapes so that a test can compare them with
//! Hadoop's descriptors.

use prost::Message;
use ringfs_core::{Result, error};

/// One field of a message, in the words of its declaration.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub tag: u32,
    pub name: &'static str,
    pub label: &'static str,
    pub kind: &'static str,
    /// Of a field that is a message itself.
    pub fields: &'static [Field],
}

/// A message that [`messages!`] declared.
pub trait Shaped: Message + Default {
    const NAME: &'static str;
    const FIELDS: &'static [Field];

    fn parse(bytes: &[u8]) -> Result<Self> {
        Self::decode(bytes).map_err(|cause| error!(Protocol, "malformed {}: {cause}", Self::NAME))
    }
}

/// Declares messages, with only the fields that we read or write.
///
/// A field is `TAG name: LABEL KIND`, where the label is `required`, `optional` or `repeated`, and
/// the kind is a protobuf scalar or `message<Type>`. An enum is an `int32`. Fields have Hadoop's
/// names in snake case.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$note:meta])* $tag:tt $field:ident: $label:ident $kind:ident $(<$of:ty>)?),* $(,)?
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
            const FIELDS: &'static [$crate::schema::Field] = &[$($crate::schema::Field {
                tag: $tag,
                name: stringify!($field),
                label: stringify!($label),
                kind: stringify!($kind),
                fields: $crate::schema::fields_of!($($of)?),
            }),*];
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

macro_rules! fields_of {
    () => {
        &[]
    };
    ($of:ty) => {
        <$of as $crate::schema::Shaped>::FIELDS
    };
}

pub(crate) use {fields_of, messages, rust_type};
