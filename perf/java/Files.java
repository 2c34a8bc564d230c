import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Random;
import org.apache.hadoop.fs.Path;

/** The names and the bytes of a set of files, after the pattern of {@code src/data.rs}. */
record Files(String root, long count, long len, long perDirectory) {
  static final int PAGE_BYTES = 4096;
  private static final int TAG_BYTES = 8;
  private static final int SAMPLE_PAGES = 16;
  private static final byte[] FILLER = new byte[PAGE_BYTES];

  static {
    new Random(1).nextBytes(FILLER);
  }

  static String name(long file) {
    String number = Long.toString(file);
    return "part-000000000000000".substring(0, 20 - number.length()) + number;
  }

  Path path(long file, String suffix) {
    return new Path(null, null, root + "/" + file / perDirectory + "/" + name(file) + suffix);
  }

  Path path(long file) {
    return path(file, "");
  }

  /** Pages that lack only their tags. */
  static byte[] buffer(int len) {
    byte[] buffer = new byte[len];
    for (int at = 0; at < len; at += PAGE_BYTES) {
      System.arraycopy(FILLER, 0, buffer, at, PAGE_BYTES);
    }
    return buffer;
  }

  /** Turns a buffer into the bytes at {@code offset}, where a page starts. */
  void tag(long file, long offset, byte[] buffer) {
    ByteBuffer view = ByteBuffer.wrap(buffer);
    for (int at = 0; at < buffer.length; at += PAGE_BYTES) {
      view.putLong(at, pageTag(file, offset + at));
    }
  }

  /** Compares every byte of one page. Of more, it compares every tag and samples the rest. */
  void check(long file, long offset, byte[] bytes, int count) throws IOException {
    ByteBuffer view = ByteBuffer.wrap(bytes);
    for (int at = 0; at < count; at += PAGE_BYTES) {
      boolean isSampled = count <= PAGE_BYTES || (offset + at) / PAGE_BYTES % SAMPLE_PAGES == 0;
      int end = isSampled ? Math.min(PAGE_BYTES, count - at) : TAG_BYTES;
      if (view.getLong(at) != pageTag(file, offset + at)
          || !Arrays.equals(bytes, at + TAG_BYTES, at + end, FILLER, TAG_BYTES, end)) {
        throw new IOException(path(file) + " has wrong bytes in the page at " + (offset + at));
      }
    }
  }

  void checkLen(long file, long found, long expected) throws IOException {
    if (found != expected) {
      throw new IOException(path(file) + " has " + found + " bytes, not " + expected);
    }
  }

  private long pageTag(long file, long offset) {
    return (root.hashCode() ^ file) * 0x9e3779b97f4a7c15L ^ offset / PAGE_BYTES;
  }
}
