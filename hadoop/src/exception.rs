//! Failures as Java sees them. Clients match the exact name of the class, and never a subclass.

use ringfs_core::{Error, ErrorKind};

macro_rules! classes {
    ($($name:ident = $($part:literal)+;)*) => {
        $(pub const $name: &str = concat!($($part),+);)*
    };
}

classes! {
    IO = "java.io.IOException";
    FILE_NOT_FOUND = "java.io.FileNotFoundException";
    ILLEGAL_ARGUMENT = "java.lang.IllegalArgumentException";
    UNSUPPORTED = "java.lang.UnsupportedOperationException";
    HADOOP_ILLEGAL_ARGUMENT = "org.apache.hadoop.HadoopIllegalArgumentException";
    SERVICE_FAILED = "org.apache.hadoop.ha.ServiceFailedException";
    UNHEALTHY = "org.apache.hadoop.ha.HealthCheckFailedException";
    FILE_ALREADY_EXISTS = "org.apache.hadoop.fs.FileAlreadyExistsException";
    INVALID_PATH = "org.apache.hadoop.fs.InvalidPathException";
    INVALID_REQUEST = "org.apache.hadoop.fs.InvalidRequestException";
    PARENT_NOT_DIRECTORY = "org.apache.hadoop.fs.ParentNotDirectoryException";
    NOT_EMPTY = "org.apache.hadoop.fs.PathIsNotEmptyDirectoryException";
    ACCESS_CONTROL = "org.apache.hadoop.security.AccessControlException";
    ALREADY_BEING_CREATED = "org.apache.hadoop.hdfs.protocol.AlreadyBeingCreatedException";
    NAME_TOO_LONG = "org.apache.hadoop.hdfs.protocol.FSLimitException"
        "$PathComponentTooLongException";
    SNAPSHOT = "org.apache.hadoop.hdfs.protocol.SnapshotException";
    XATTR_NOT_FOUND = "org.apache.hadoop.hdfs.protocol.XAttrNotFoundException";
    LEASE_EXPIRED = "org.apache.hadoop.hdfs.server.namenode.LeaseExpiredException";
    SAFE_MODE = "org.apache.hadoop.hdfs.server.namenode.SafeModeException";
    REPLICA_NOT_FOUND = "org.apache.hadoop.hdfs.server.datanode.ReplicaNotFoundException";
    STANDBY = "org.apache.hadoop.ipc.StandbyException";
    RETRIABLE = "org.apache.hadoop.ipc.RetriableException";
    RPC_SERVER = "org.apache.hadoop.ipc.RpcServerException";
    NO_SUCH_METHOD = "org.apache.hadoop.ipc.RpcNoSuchMethodException";
    NO_SUCH_PROTOCOL = "org.apache.hadoop.ipc.RpcNoSuchProtocolException";
    VERSION_MISMATCH = "org.apache.hadoop.ipc.RPC$VersionMismatch";
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exception {
    pub class: &'static str,
    pub message: String,
}

impl Exception {
    pub fn new(class: &'static str, message: impl Into<String>) -> Self {
        Self { class, message: message.into() }
    }

    /// Whether the same call may succeed soon, here or on another NameNode.
    pub fn is_temporary(&self) -> bool {
        matches!(self.class, STANDBY | RETRIABLE)
    }

    /// Refuses a call that needs a feature which ringfs lacks.
    pub fn unbuilt(feature: &str) -> Self {
        Self::new(UNSUPPORTED, format!("ringfs does not support {feature}"))
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        let class = match error.kind {
            ErrorKind::NotFound | ErrorKind::IsADirectory => FILE_NOT_FOUND,
            ErrorKind::AlreadyExists => FILE_ALREADY_EXISTS,
            ErrorKind::NotADirectory => PARENT_NOT_DIRECTORY,
            ErrorKind::NotEmpty => NOT_EMPTY,
            ErrorKind::InvalidPath => INVALID_PATH,
            ErrorKind::PermissionDenied => ACCESS_CONTROL,
            ErrorKind::Busy => ALREADY_BEING_CREATED,
            ErrorKind::LeaseLost => LEASE_EXPIRED,
            ErrorKind::InvalidArgument => HADOOP_ILLEGAL_ARGUMENT,
            ErrorKind::NameTooLong => NAME_TOO_LONG,
            ErrorKind::SafeMode => SAFE_MODE,
            ErrorKind::Unavailable => RETRIABLE,
            ErrorKind::NotLeader => STANDBY,
            ErrorKind::MissingReplica => REPLICA_NOT_FOUND,
            ErrorKind::Protocol => RPC_SERVER,
            _ => IO,
        };
        Self { class, message: error.message }
    }
}
