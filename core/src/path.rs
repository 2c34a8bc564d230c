//! Absolute paths. A name is any UTF-8 text without `/` or NUL, and is never decoded or normalized.

use crate::limits::{MAX_NAME_BYTES, MAX_PATH_BYTES, MAX_PATH_DEPTH};
use crate::{Result, ensure};

/// The names of a path from the root down. Repeated and trailing slashes count for nothing.
pub fn names(path: &str) -> impl DoubleEndedIterator<Item = &str> + Clone {
    path.split('/').filter(|name| !name.is_empty())
}

/// Refuses a path that is relative, malformed or past a limit.
pub fn check(path: &str) -> Result<()> {
    let bytes = path.len();
    ensure!(
        bytes <= MAX_PATH_BYTES,
        InvalidPath,
        "the path has {bytes} bytes, and the limit is {MAX_PATH_BYTES}"
    );
    ensure!(path.starts_with('/'), InvalidPath, "{path:?} is not absolute; start it with /");
    ensure!(!path.contains('\0'), InvalidPath, "{path:?} contains a NUL byte");
    for (depth, name) in names(path).enumerate() {
        ensure!(
            depth < MAX_PATH_DEPTH,
            InvalidPath,
            "the path is more than {MAX_PATH_DEPTH} levels deep, which is the limit"
        );
        ensure!(
            name.len() <= MAX_NAME_BYTES,
            InvalidPath,
            "the name {name:?} has {} bytes, and the limit is {MAX_NAME_BYTES}",
            name.len()
        );
        ensure!(!matches!(name, "." | ".."), InvalidPath, "{path:?} has a {name:?} component");
    }
    Ok(())
}

/// The parent and the last name, or `None` for the root.
pub fn split(path: &str) -> Option<(&str, &str)> {
    let (parent, name) = path.trim_end_matches('/').rsplit_once('/')?;
    Some((if parent.is_empty() { "/" } else { parent }, name))
}

pub fn join(parent: &str, name: &str) -> String {
    [parent.trim_end_matches('/'), name].join("/")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn limits_are_exact() {
        let name = |bytes| format!("/{}", "n".repeat(bytes));
        for good in ["/", "//a b/%2F+=:é/", &name(255), &"/a".repeat(1000), &name(99).repeat(80)] {
            assert_eq!(check(good), Ok(()), "{good}");
        }
        let long = name(99).repeat(80) + "n";
        for bad in ["", "a", "/a/../b", "/.", "/a\0", &name(256), &"/a".repeat(1001), &long] {
            assert_eq!(check(bad).unwrap_err().kind, ErrorKind::InvalidPath, "{bad}");
        }
    }

    #[test]
    fn split_undoes_join() {
        assert_eq!(split("/"), None);
        assert_eq!(split(&join("/", "a")), Some(("/", "a")));
        assert_eq!(split(&join("/a/", "b/")), Some(("/a", "b")));
    }
}
