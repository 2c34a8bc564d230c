import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.EnumSet;
import java.util.Random;
import java.util.concurrent.Callable;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.ReadOption;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.client.HdfsDataInputStream;
import org.apache.hadoop.hdfs.protocol.CacheDirectiveInfo;
import org.apache.hadoop.hdfs.protocol.CachePoolInfo;

/** Reads through the short circuit, which its configuration must turn on, and says what held. */
public final class ShortCircuit {
  private static final int BLOCK = 1 << 20;
  private static final int LENGTH = 2 * BLOCK + 300_001;
  private static final int POLLS = 1200;
  private static final int POLL_MS = 50;

  private static DistributedFileSystem fs;

  public static void main(String[] args) throws Exception {
    fs = (DistributedFileSystem) FileSystem.get(new Configuration());
    byte[] data = bytes(1, LENGTH);

    Path hot = write("/hot", data);
    assertEquals(0, read(hot, data));
    awaitShared(hot, data);
    System.out.println("a file that is read again and again is shared");

    try (var in = (HdfsDataInputStream) fs.open(hot)) {
      // With no pool and no SKIP_CHECKSUMS, this fails unless the replica can be anchored.
      ByteBuffer mapped = in.read(null, BLOCK, EnumSet.noneOf(ReadOption.class));
      check(ByteBuffer.wrap(data, 0, BLOCK).equals(mapped), "the mapped bytes differ");
      assertEquals(BLOCK, in.getReadStatistics().getTotalZeroCopyBytesRead());
      in.releaseBuffer(mapped);
      byte[] part = new byte[5000];
      in.readFully(BLOCK - 7, part);
      byte[] expected = Arrays.copyOfRange(data, BLOCK - 7, BLOCK - 7 + part.length);
      check(Arrays.equals(expected, part), "the bytes across two blocks differ");
      var statistics = in.getReadStatistics();
      assertEquals(statistics.getTotalBytesRead(), statistics.getTotalShortCircuitBytesRead());
    }
    System.out.println("reads without a copy work");

    // The last block keeps its id and its length, and gets other bytes.
    int cut = LENGTH - 1000;
    fs.truncate(hot, cut);
    await(() -> fs.isFileClosed(hot), "the truncate ends");
    System.arraycopy(bytes(2, LENGTH - cut), 0, data, cut, LENGTH - cut);
    try (var out = fs.append(hot)) {
      out.write(data, cut, LENGTH - cut);
    }
    assertEquals(2 * BLOCK, read(hot, data));
    awaitShared(hot, data);
    System.out.println("a changed block is revoked");

    // More refusals than two segments have slots.
    byte[] few = bytes(3, 1000);
    Path small = write("/small", few);
    for (int i = 0; i < 300; i++) {
      assertEquals(0, read(small, few));
    }
    assertEquals(LENGTH, read(hot, data));
    System.out.println("blocks on disk leave the socket in use");

    fs.addCachePool(new CachePoolInfo("pool"));
    fs.addCacheDirective(new CacheDirectiveInfo.Builder().setPool("pool").setPath(small).build());
    awaitShared(small, few);
    System.out.println("a cached file is shared");
  }

  private static Path write(String name, byte[] data) throws Exception {
    try (var out = fs.create(new Path(name), false, 4096, (short) 1, BLOCK)) {
      out.write(data);
    }
    return new Path(name);
  }

  /** Checks a file's bytes, and gives how many came through the short circuit. */
  private static long read(Path file, byte[] expected) throws Exception {
    try (var in = (HdfsDataInputStream) fs.open(file)) {
      check(Arrays.equals(expected, in.readAllBytes()), "the bytes of " + file + " differ");
      return in.getReadStatistics().getTotalShortCircuitBytesRead();
    }
  }

  private static void awaitShared(Path file, byte[] expected) throws Exception {
    await(() -> read(file, expected) == expected.length, file + " is shared");
  }

  private static void await(Callable<Boolean> condition, String what) throws Exception {
    for (int i = 0; !condition.call(); i++) {
      check(i < POLLS, "gave up waiting until " + what);
      Thread.sleep(POLL_MS);
    }
  }

  private static byte[] bytes(long seed, int length) {
    byte[] bytes = new byte[length];
    new Random(seed).nextBytes(bytes);
    return bytes;
  }

  private static void assertEquals(long expected, long found) {
    check(expected == found, "expected " + expected + ", and found " + found);
  }

  private static void check(boolean holds, String complaint) {
    if (!holds) {
      throw new AssertionError(complaint);
    }
  }
}
