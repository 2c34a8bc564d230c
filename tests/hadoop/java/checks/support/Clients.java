package support;

import java.io.IOException;
import java.net.URI;
import java.util.Random;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.ipc.RemoteException;

/** Connections to the cluster under test, and what most checks do with one. */
public final class Clients {
  private static final int POLLS = 3000;
  private static final int POLL_MS = 20;

  private Clients() {}

  /** The cluster under test. Some suites erase it, so it must never be the local disk. */
  public static URI url() {
    URI url = FileSystem.getDefaultUri(new HdfsConfiguration());
    if (!url.getScheme().equals("hdfs")) {
      throw new IllegalStateException("fs.defaultFS is " + url + ", and must be hdfs://");
    }
    return url;
  }

  /** A client with a name, and so with leases, of its own. */
  public static DistributedFileSystem connect(Configuration conf) throws IOException {
    return (DistributedFileSystem) FileSystem.newInstance(url(), conf);
  }

  public static DistributedFileSystem connect() throws IOException {
    return connect(new HdfsConfiguration());
  }

  /** Shortens the 400 ms that a writer sleeps when HDFS has not yet heard of its last block. */
  public static Configuration impatient() {
    var conf = new HdfsConfiguration();
    conf.setInt("dfs.client.block.write.locateFollowingBlock.initial.delay.ms", 5);
    conf.setInt("dfs.client.block.write.locateFollowingBlock.retries", 14);
    return conf;
  }

  /** Bytes that follow from the seed. */
  public static byte[] bytes(long seed, int length) {
    byte[] bytes = new byte[length];
    new Random(seed).nextBytes(bytes);
    return bytes;
  }

  public static byte[] read(FileSystem fs, Path file) throws IOException {
    try (var in = fs.open(file)) {
      return in.readAllBytes();
    }
  }

  /** HDFS recovers and truncates in the background. */
  public static void awaitClosed(DistributedFileSystem fs, Path file) throws Exception {
    for (int i = 0; !fs.isFileClosed(file); i++) {
      if (i == POLLS) {
        throw new AssertionError(file + " stays open");
      }
      Thread.sleep(POLL_MS);
    }
  }

  /** The class by which a caller tells this failure from others. */
  public static String className(Throwable failure) {
    return failure instanceof RemoteException remote
        ? remote.getClassName()
        : failure.getClass().getName();
  }
}
