package cases;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.FileNotFoundException;
import org.apache.hadoop.HadoopIllegalArgumentException;
import org.apache.hadoop.hdfs.protocol.AlreadyBeingCreatedException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class Truncate extends Case {
  @ParameterizedTest
  @ValueSource(ints = {0, 1, 511, 512, 513, 4096, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK + 699})
  void cutsAtAnyByteAndAppendsFromThere(int length) throws Exception {
    write(file, 2 * BLOCK + 700);
    truncate(length);
    assertClosedWith(length);
    appendUpTo(length + 1000);
    assertClosedWith(length + 1000);
  }

  @Test
  void isDoneAtOnceOnABoundary() throws Exception {
    write(file, 2 * BLOCK + 700);
    for (int length : new int[] {2 * BLOCK + 700, 2 * BLOCK, BLOCK, 0}) {
      assertTrue(fs.truncate(file, length));
      assertClosedWith(length);
    }
  }

  @Test
  void cutsOneBlockAgainAndAgain() throws Exception {
    write(file, 5000);
    for (int length = 4999; length > 0; length -= 777) {
      truncate(length);
      assertClosedWith(length);
    }
  }

  @Test
  void theBytesThatWereCutDoNotComeBack() throws Exception {
    try (var out = create(file)) {
      fill(out, 700);
      out.write(new byte[9000]);
    }
    truncate(700);
    appendUpTo(5000);
    assertClosedWith(5000);
    assertEquals(5000, fs.getContentSummary(dir).getLength());
  }

  @Test
  void refusesToGrowAFile() throws Exception {
    write(file, 10);
    assertFails(HadoopIllegalArgumentException.class, () -> fs.truncate(file, 11));
    assertClosedWith(10);
  }

  @Test
  void refusesAnOpenFile() throws Exception {
    var out = flushed(1000);
    assertFails(AlreadyBeingCreatedException.class, () -> other.truncate(file, 0));
    assertFails(AlreadyBeingCreatedException.class, () -> fs.truncate(file, 0));
    out.close();
    assertClosedWith(1000);
  }

  @Test
  void refusesWhatIsNotAFile() {
    assertFails(FileNotFoundException.class, () -> fs.truncate(file, 0));
    assertFails(FileNotFoundException.class, () -> fs.truncate(dir, 0));
  }
}
