package cases;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.Arrays;
import org.apache.hadoop.fs.Path;
import org.junit.jupiter.api.Test;

class Appends extends Case {
  @Test
  void continueFromAnyByte() throws Exception {
    write(file, 0);
    int[] lengths = {0, 1, 1, 511, 512, 513, 5000, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK + 1};
    for (int length : lengths) {
      appendUpTo(length);
      assertClosedWith(length);
    }
    assertEquals(4, fs.getFileBlockLocations(file, 0, Long.MAX_VALUE).length);
    assertEquals(fs.getDefaultReplication(file), fs.getFileStatus(file).getReplication());
  }

  @Test
  void areFlushedWithinAChunk() throws Exception {
    write(file, 10);
    try (var out = fs.append(file)) {
      for (int length = 110; length <= 1210; length += 100) {
        fill(out, length);
        out.hflush();
        assertReads(file, length);
      }
    }
    assertClosedWith(1210);
  }

  @Test
  void canStartANewBlock() throws Exception {
    write(file, 700);
    try (var out = appendInNewBlock(fs)) {
      fill(out, 1000);
    }
    assertEquals(2, fs.getFileBlockLocations(file, 0, 1000).length);
    assertClosedWith(1000);
  }

  @Test
  void continueAConcatenatedFile() throws Exception {
    write(file, 700);
    Path rest = new Path(dir, "rest");
    try (var out = create(rest)) {
      out.write(DATA, 700, 300);
    }
    fs.concat(file, new Path[] {rest});
    appendUpTo(BLOCK + 1000);
    assertClosedWith(BLOCK + 1000);
  }

  @Test
  void leaveAnEarlierReaderItsBytes() throws Exception {
    write(file, 700);
    try (var in = fs.open(file)) {
      appendUpTo(2000);
      assertArrayEquals(Arrays.copyOf(DATA, 700), in.readAllBytes());
    }
  }
}
