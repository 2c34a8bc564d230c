//! Storage policies, under HDFS's names and ids.

use ringfs_core::tiers::Class::{Archive, Hdd, Memory, Ssd};
use ringfs_core::tiers::{Class, Policy};

use super::responses::{BlockStoragePolicy, GetStoragePoliciesResponse, StorageTypes};
use crate::exception::{Exception, HADOOP_ILLEGAL_ARGUMENT};
use crate::storage::storage_type;

/// What HDFS says of a path that has no policy.
pub const DEFAULT: Policy = Policy::Hot;

pub fn id(policy: Policy) -> u32 {
    match policy {
        Policy::Cold => 2,
        Policy::Warm => 5,
        Policy::Hot => 7,
        // HDFS has ids up to 15, and leaves this one free.
        Policy::Auto => 9,
        Policy::OneSsd => 10,
        Policy::AllSsd => 12,
        Policy::LazyPersist => 15,
    }
}

pub fn parse(name: &str) -> Result<Policy, Exception> {
    name.parse().map_err(|_| {
        let names: Vec<_> = all().policies.into_iter().map(|policy| policy.name).collect();
        let message = format!(
            "Cannot find a block policy with the name {name:.64}; choose from {}",
            names.join(", ")
        );
        Exception::new(HADOOP_ILLEGAL_ARGUMENT, message)
    })
}

pub fn all() -> GetStoragePoliciesResponse {
    let mut policies: Vec<_> = Policy::ALL.iter().copied().map(describe).collect();
    policies.sort_by_key(|policy| policy.policy_id);
    GetStoragePoliciesResponse { policies }
}

/// As HDFS describes it. Clients only print the types, and the NameNode has further fallbacks.
pub fn describe(policy: Policy) -> BlockStoragePolicy {
    let [wanted, at_creation, at_repair]: [&[Class]; 3] = match policy {
        Policy::Cold => [&[Archive], &[], &[]],
        Policy::Warm => [&[Hdd, Archive]; 3],
        Policy::Hot => [&[Hdd], &[], &[Archive]],
        Policy::Auto | Policy::OneSsd => [&[Ssd, Hdd]; 3],
        Policy::AllSsd => [&[Ssd], &[Hdd], &[Hdd]],
        Policy::LazyPersist => [&[Memory, Hdd], &[Hdd], &[Hdd]],
    };
    let types = |classes: &[Class]| StorageTypes {
        storage_types: classes.iter().copied().map(storage_type).collect(),
    };
    BlockStoragePolicy {
        policy_id: id(policy),
        name: policy.name().to_ascii_uppercase(),
        creation_policy: types(wanted),
        creation_fallback_policy: Some(types(at_creation)),
        replication_fallback_policy: Some(types(at_repair)),
    }
}
