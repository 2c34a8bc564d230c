package cases;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.net.URI;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.fs.FileChecksum;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Options.ChecksumCombineMode;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import support.Clients;

/** The same writes give the same file checksums as on the HDFS of the property "reference". */
class Checksums extends Case {
  @ParameterizedTest
  @CsvSource({
    "MD5MD5CRC, CRC32C, 512", "COMPOSITE_CRC, CRC32C, 512",
    "MD5MD5CRC, CRC32, 512", "COMPOSITE_CRC, CRC32, 512",
    "MD5MD5CRC, CRC32C, 4096", "COMPOSITE_CRC, CRC32C, 4096",
    "MD5MD5CRC, CRC32, 64", "COMPOSITE_CRC, CRC32C, 65536",
  })
  void equalThoseOfHdfs(ChecksumCombineMode mode, String type, int chunk) throws Exception {
    var conf = Clients.impatient();
    conf.setEnum("dfs.checksum.combine.mode", mode);
    conf.set("dfs.checksum.type", type);
    conf.setInt("dfs.bytes-per-checksum", chunk);
    conf.setInt("dfs.blocksize", BLOCK);
    conf.setInt("dfs.replication", 1);
    URI url = URI.create(System.getProperty("reference"));
    try (var hdfs = (DistributedFileSystem) FileSystem.newInstance(url, conf);
        var tested = Clients.connect(conf)) {
      assertEquals(checksums(hdfs), checksums(tested));
      hdfs.delete(dir, true);
    }
  }

  private List<String> checksums(DistributedFileSystem on) throws Exception {
    var found = new ArrayList<String>();
    for (int length : new int[] {0, 1, 512, 700, BLOCK, 2 * BLOCK + 700}) {
      try (var out = on.create(file)) {
        fill(out, length / 2);
        out.hflush();
        fill(out, length);
      }
      assertReads(on, length);
      found.add(describe("written " + length, on.getFileChecksum(file)));
    }
    for (int length : new int[] {0, 1, 512, 700, BLOCK, BLOCK + 4097}) {
      found.add(describe("prefix " + length, on.getFileChecksum(file, length)));
    }
    on.truncate(file, BLOCK + 333);
    Clients.awaitClosed(on, file);
    found.add(describe("truncated", on.getFileChecksum(file)));
    try (var out = on.append(file)) {
      fill(out, BLOCK + 70_000);
    }
    found.add(describe("appended", on.getFileChecksum(file)));
    try (var out = appendInNewBlock(on)) {
      fill(out, BLOCK + 70_700);
    }
    assertReads(on, BLOCK + 70_700);
    found.add(describe("with a short block", on.getFileChecksum(file)));
    return found;
  }

  private void assertReads(FileSystem on, int length) throws IOException {
    assertArrayEquals(Arrays.copyOf(DATA, length), Clients.read(on, file));
  }

  private static String describe(String what, FileChecksum sum) {
    return what + ": " + sum + " " + sum.getChecksumOpt() + "\n";
  }
}
