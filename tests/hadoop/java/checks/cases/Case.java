package cases;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.util.Arrays;
import java.util.EnumSet;
import java.util.UUID;
import org.apache.hadoop.fs.CreateFlag;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.function.Executable;
import support.Clients;

/** Gives each case two clients and a folder. Every file holds a prefix of {@link #DATA}. */
abstract class Case {
  /** Several packets long. */
  static final int BLOCK = 256 * 1024;
  static final byte[] DATA = Clients.bytes(1, 32 * BLOCK);

  final Path dir = new Path("/cases", UUID.randomUUID().toString());
  final Path file = new Path(dir, "file");
  DistributedFileSystem fs;
  DistributedFileSystem other;

  @BeforeEach
  void connect() throws IOException {
    fs = Clients.connect();
    other = Clients.connect();
    fs.mkdirs(dir);
  }

  @AfterEach
  void disconnect() throws IOException {
    other.delete(dir, true);
    for (var client : Arrays.asList(fs, other)) {
      client.getClient().closeAllFilesBeingWritten(true);
      client.close();
    }
  }

  FSDataOutputStream create(Path path) throws IOException {
    return fs.create(path, true, 4096, fs.getDefaultReplication(path), BLOCK);
  }

  /** Writes on until the file has this length. */
  static void fill(FSDataOutputStream out, int length) throws IOException {
    int position = (int) out.getPos();
    out.write(DATA, position, length - position);
  }

  void write(Path path, int length) throws IOException {
    try (var out = create(path)) {
      fill(out, length);
    }
  }

  void appendUpTo(int length) throws IOException {
    try (var out = other.append(file)) {
      fill(out, length);
    }
  }

  FSDataOutputStream appendInNewBlock(DistributedFileSystem on) throws IOException {
    return on.append(file, EnumSet.of(CreateFlag.APPEND, CreateFlag.NEW_BLOCK), 4096, null);
  }

  /** Leaves {@link #file} open, with all its bytes flushed. */
  FSDataOutputStream flushed(int length) throws IOException {
    var out = create(file);
    fill(out, length);
    out.hflush();
    return out;
  }

  void recover() throws Exception {
    other.recoverLease(file);
    Clients.awaitClosed(other, file);
  }

  void truncate(int length) throws Exception {
    fs.truncate(file, length);
    Clients.awaitClosed(fs, file);
  }

  /** A new reader sees exactly so many bytes. */
  void assertReads(Path path, int length) throws IOException {
    assertArrayEquals(Arrays.copyOf(DATA, length), Clients.read(other, path));
  }

  void assertClosedWith(int length) throws IOException {
    assertTrue(other.isFileClosed(file));
    assertEquals(length, other.getFileStatus(file).getLen());
    assertReads(file, length);
  }

  /** The exact class, whether or not the client has unwrapped it. */
  static void assertFails(Class<? extends Exception> expected, Executable call) {
    Exception failure = assertThrows(Exception.class, call);
    assertEquals(expected.getName(), Clients.className(failure), failure::toString);
  }
}
