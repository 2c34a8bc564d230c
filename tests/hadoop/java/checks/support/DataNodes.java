package support;

import java.io.File;
import java.io.RandomAccessFile;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.hdfs.protocol.DatanodeInfo;

/** Harms the DataNodes that the harness has started, and has named in system properties. */
public final class DataNodes {
  private static final int SECTOR = 512;
  private static final int SCAN_BYTES = 1 << 20;

  private DataNodes() {}

  public static void kill(DatanodeInfo node) throws Exception {
    signal("KILL", node);
    // Its parent may reap it much later, so wait only until it has let go of its sockets.
    var descriptors = new File("/proc/" + property("pid", node) + "/fd");
    for (String[] open; (open = descriptors.list()) != null && open.length > 0; ) {
      Thread.sleep(10);
    }
  }

  /** Stops a node until the result is closed. */
  public static AutoCloseable freeze(DatanodeInfo node) throws Exception {
    signal("STOP", node);
    return () -> signal("CONT", node);
  }

  /** Flips a bit of these few bytes, in the block store of a ringfs node. */
  public static void damage(DatanodeInfo node, byte[] bytes) throws Exception {
    Path store;
    try (var files = Files.walk(Path.of(property("folder", node)))) {
      store = files.filter(it -> it.endsWith("blocks") && Files.isRegularFile(it)).findAny().get();
    }
    try (var file = new RandomAccessFile(store.toFile(), "rwd")) {
      byte[] window = new byte[SCAN_BYTES + SECTOR];
      for (long start = 0; file.read(window) > 0; file.seek(start += SCAN_BYTES)) {
        int at = text(window).indexOf(text(bytes));
        if (at >= 0) {
          file.seek(start + at);
          file.write(bytes[0] ^ 1);
          return;
        }
      }
    }
    throw new AssertionError(store + " lacks the bytes");
  }

  private static String text(byte[] bytes) {
    return new String(bytes, StandardCharsets.ISO_8859_1);
  }

  private static void signal(String name, DatanodeInfo node) throws Exception {
    String command = "kill -" + name + " " + Long.parseLong(property("pid", node));
    if (new ProcessBuilder("sh", "-c", command).start().waitFor() != 0) {
      throw new AssertionError(command + " failed");
    }
  }

  private static String property(String name, DatanodeInfo node) {
    return System.getProperty(name + "." + node.getXferAddr());
  }
}
