package differential;

import java.io.IOException;
import java.net.URI;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.protocol.HdfsFileStatus;
import support.Clients;

/** One of the two clusters, with a client for each user. */
final class Side {
  static final String SUPERUSER = System.getProperty("user.name");
  /** The first two have no groups. Most systems know the others, and give each a group. */
  static final List<String> USERS = List.of("alice", "bob", "daemon", "nobody", SUPERUSER);
  /** Times below this were set on purpose. The others come from two different clocks. */
  static final int CHOSEN_TIMES = 1_000_000;

  private static final Path ROOT = new Path("/");

  /** The files that are being written, by their number. */
  final Map<Integer, FSDataOutputStream> streams = new HashMap<>();
  private final Map<String, DistributedFileSystem> clients = new HashMap<>();

  Side(String url) throws Exception {
    var conf = Clients.impatient();
    // Without this, HDFS cannot append on one DataNode.
    conf.set("dfs.client.block.write.replace-datanode-on-failure.policy", "NEVER");
    conf.set("fs.permissions.umask-mode", "000");
    for (String user : USERS) {
      var client = FileSystem.newInstance(URI.create(url), conf, user);
      clients.put(user, (DistributedFileSystem) client);
    }
  }

  DistributedFileSystem as(String user) {
    return clients.get(user);
  }

  DistributedFileSystem admin() {
    return as(SUPERUSER);
  }

  /** Leaves only the root, with this mode. */
  void erase(int mode) throws IOException {
    streams.clear();
    clients.values().forEach(client -> client.getClient().closeAllFilesBeingWritten(true));
    for (FileStatus entry : admin().listStatus(ROOT)) {
      admin().delete(entry.getPath(), true);
    }
    admin().setOwner(ROOT, SUPERUSER, "supergroup");
    admin().setPermission(ROOT, new FsPermission((short) mode));
    admin().unsetStoragePolicy(ROOT);
    admin().setTimes(ROOT, 1, -1);
  }

  /** Every path, with its attributes. */
  SortedMap<String, String> tree() throws IOException {
    var tree = new TreeMap<String, String>();
    walk(admin().getFileStatus(ROOT), tree);
    return tree;
  }

  private void walk(FileStatus status, Map<String, String> tree) throws IOException {
    tree.put(path(status), describe(status));
    if (((HdfsFileStatus) status).getChildrenNum() > 0) {
      for (FileStatus entry : admin().listStatus(status.getPath())) {
        walk(entry, tree);
      }
    }
  }

  static Path byId(long id) {
    return new Path("/.reserved/.inodes/" + id);
  }

  static String path(FileStatus status) {
    return status.getPath().toUri().getPath();
  }

  /** Leaves out the access time, which HDFS moves on reads. */
  static String describe(FileStatus status) {
    return String.join(" ",
        status.isDirectory() ? "dir" : "file",
        status.getPermission().toString(),
        status.getOwner() + ":" + status.getGroup(),
        "length=" + status.getLen(),
        "replication=" + status.getReplication(),
        "block=" + status.getBlockSize(),
        "policy=" + ((HdfsFileStatus) status).getStoragePolicy(),
        "modified=" + time(status.getModificationTime()));
  }

  static String time(long millis) {
    return millis < CHOSEN_TIMES ? Long.toString(millis) : "now";
  }
}
