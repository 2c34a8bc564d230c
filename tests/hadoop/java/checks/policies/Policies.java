package policies;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.util.Arrays;
import java.util.List;
import java.util.UUID;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.StorageType;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.protocol.HdfsConstants.DatanodeReportType;
import org.apache.hadoop.hdfs.protocol.HdfsFileStatus;
import org.apache.hadoop.hdfs.tools.StoragePolicyAdmin;
import org.apache.hadoop.util.ToolRunner;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import support.Clients;

/** Storage policies, on one DataNode that has an ssd, an hdd and an archive disk. */
class Policies {
  private static final byte[] DATA = Clients.bytes(1, 300_001);

  private final Path dir = new Path("/policies", UUID.randomUUID().toString());
  private final Path file = new Path(dir, "file");
  private DistributedFileSystem fs;

  @BeforeEach
  void connect() throws IOException {
    fs = Clients.connect();
    fs.mkdirs(dir);
  }

  @AfterEach
  void disconnect() throws IOException {
    fs.close();
  }

  /** Runs `hdfs storagepolicies`, and checks its exit code and a part of what it prints. */
  private static void tool(int code, String part, Object... arguments) throws Exception {
    PrintStream out = System.out;
    PrintStream err = System.err;
    var text = new ByteArrayOutputStream();
    int found;
    try (var both = new PrintStream(text)) {
      System.setOut(both);
      System.setErr(both);
      String[] words = Arrays.stream(arguments).map(Object::toString).toArray(String[]::new);
      found = ToolRunner.run(new StoragePolicyAdmin(new HdfsConfiguration()), words);
    } finally {
      System.setOut(out);
      System.setErr(err);
    }
    assertEquals(code, found, text.toString());
    assertTrue(text.toString().contains(part), text.toString());
  }

  private void write(DistributedFileSystem.HdfsDataOutputStreamBuilder builder) throws IOException {
    try (var out = builder.replication((short) 1).build()) {
      out.write(DATA, 0, 1000);
      out.hsync();
      out.write(DATA, 1000, DATA.length - 1000);
    }
    assertArrayEquals(DATA, Clients.read(fs, file));
  }

  private void awaitType(StorageType type) throws Exception {
    for (int i = 0; fs.getFileBlockLocations(file, 0, 1)[0].getStorageTypes()[0] != type; i++) {
      assertTrue(i < 3000, "the block does not reach " + type);
      Thread.sleep(20);
    }
    assertArrayEquals(DATA, Clients.read(fs, file));
  }

  @Test
  void theToolSetsAPolicyAndBlocksMove() throws Exception {
    tool(0, "{ALL_SSD:12, storageTypes=[SSD], creationFallbacks=[DISK]", "-listPolicies");
    write(fs.createFile(file));
    tool(0, "unspecified", "-getStoragePolicy", "-path", file);
    assertEquals("HOT", fs.getStoragePolicy(file).getName());
    awaitType(StorageType.DISK);

    tool(0, "Set storage policy", "-setStoragePolicy", "-path", dir, "-policy", "COLD");
    tool(0, "COLD:2", "-getStoragePolicy", "-path", file);
    tool(0, "Scheduled", "-satisfyStoragePolicy", "-path", dir);
    assertEquals(2, ((HdfsFileStatus) fs.listStatus(dir)[0]).getStoragePolicy());
    awaitType(StorageType.ARCHIVE);

    tool(0, "Unset storage policy", "-unsetStoragePolicy", "-path", dir);
    tool(0, "unspecified", "-getStoragePolicy", "-path", file);
    awaitType(StorageType.DISK);
  }

  @Test
  void autoHasAnIdThatTheToolKnows() throws Exception {
    fs.setStoragePolicy(dir, "auto");
    write(fs.createFile(file));
    tool(0, "AUTO:9", "-getStoragePolicy", "-path", file);
  }

  @Test
  void refusalsNameTheCause() throws Exception {
    write(fs.createFile(file));
    tool(2, "name TEPID; choose from COLD", "-setStoragePolicy", "-path", dir, "-policy", "TEPID");
    tool(2, "when it is created", "-setStoragePolicy", "-path", file, "-policy", "LAZY_PERSIST");
    tool(2, "/missing", "-setStoragePolicy", "-path", "/missing", "-policy", "HOT");
    tool(2, "/missing", "-satisfyStoragePolicy", "-path", "/missing");
  }

  @Test
  void aNewFileTakesThePolicyThatCreateNames() throws Exception {
    fs.setStoragePolicy(dir, "COLD");
    write(fs.createFile(file).storagePolicyName("ALL_SSD"));
    assertEquals("ALL_SSD", fs.getStoragePolicy(file).getName());
    awaitType(StorageType.SSD);
  }

  /** With one replica, this writer sends no CRCs. */
  @Test
  void aLazyFileKeepsItsBytes() throws Exception {
    write(fs.createFile(file).lazyPersist());
    assertEquals("LAZY_PERSIST", fs.getStoragePolicy(file).getName());
    byte[] more = Clients.bytes(2, 777);
    try (var out = fs.append(file)) {
      out.write(more);
    }
    byte[] whole = Arrays.copyOf(DATA, DATA.length + more.length);
    System.arraycopy(more, 0, whole, DATA.length, more.length);
    assertArrayEquals(whole, Clients.read(fs, file));
  }

  @Test
  void onlyNewFilesInheritLazyPersist() throws Exception {
    Path old = new Path(dir, "old");
    fs.create(old).close();
    fs.setStoragePolicy(dir, "LAZY_PERSIST");
    write(fs.createFile(file));
    assertEquals("LAZY_PERSIST", fs.getStoragePolicy(file).getName());
    assertEquals("HOT", fs.getStoragePolicy(old).getName());
  }

  @Test
  void aReportHasEachDeviceTypeAndTheMemory() throws Exception {
    var node = fs.getClient().getDatanodeStorageReport(DatanodeReportType.LIVE)[0];
    assertEquals(
        List.of(StorageType.SSD, StorageType.DISK, StorageType.ARCHIVE),
        Arrays.stream(node.getStorageReports()).map(it -> it.getStorage().getStorageType()).toList());
    assertEquals(64 << 20, node.getDatanodeInfo().getCacheCapacity());
  }
}
