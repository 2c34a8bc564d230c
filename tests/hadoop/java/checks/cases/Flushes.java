package cases;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Arrays;
import java.util.EnumSet;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.hadoop.hdfs.client.HdfsDataInputStream;
import org.apache.hadoop.hdfs.client.HdfsDataOutputStream;
import org.apache.hadoop.hdfs.client.HdfsDataOutputStream.SyncFlag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import support.Clients;

class Flushes extends Case {
  private static final int[] LENGTHS =
      {0, 1, 2, 511, 512, 513, 4095, 4096, 4097, 70_000, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK};

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aNewReaderSeesEachFlush(boolean sync) throws Exception {
    try (var out = create(file)) {
      for (int length : LENGTHS) {
        fill(out, length);
        if (sync) {
          out.hsync();
        } else {
          out.hflush();
        }
        try (var in = (HdfsDataInputStream) other.open(file)) {
          assertEquals(length, in.getVisibleLength());
        }
        assertReads(file, length);
      }
    }
    assertClosedWith(3 * BLOCK);
  }

  @Test
  void aSyncCanUpdateTheLengthOfTheStatus() throws Exception {
    try (var out = (HdfsDataOutputStream) create(file)) {
      for (int length : LENGTHS) {
        fill(out, length);
        out.hsync(EnumSet.of(SyncFlag.UPDATE_LENGTH));
        assertEquals(length, other.getFileStatus(file).getLen());
        assertReads(file, length);
      }
    }
  }

  @Test
  void aSyncCanEndTheBlock() throws Exception {
    try (var out = (HdfsDataOutputStream) create(file)) {
      for (int length = 700; length <= 1400; length += 700) {
        out.write(DATA, length - 700, 700);
        out.hsync(EnumSet.of(SyncFlag.END_BLOCK));
        assertReads(file, length);
      }
    }
    assertEquals(2, other.getFileBlockLocations(file, 0, 1400).length);
    assertClosedWith(1400);
  }

  @Test
  void aReaderKeepsItsBytesWhenTheirChunkGrows() throws Exception {
    try (var out = flushed(700); var in = other.open(file)) {
      fill(out, 900);
      out.hflush();
      byte[] read = new byte[700];
      in.readFully(0, read);
      assertArrayEquals(Arrays.copyOf(DATA, 700), read);
    }
  }

  @Test
  void aReaderThatRacesTheWriterSeesAllThatWasFlushed() throws Exception {
    var acknowledged = new AtomicInteger(1);
    var out = flushed(1);
    var writer = new FutureTask<Void>(() -> {
      for (int length = 2; length < BLOCK + 5000; length += 333) {
        fill(out, length);
        out.hflush();
        acknowledged.set(length);
      }
      return null;
    });
    new Thread(writer).start();
    do {
      int least = acknowledged.get();
      byte[] read = Clients.read(other, file);
      assertTrue(read.length >= least, read.length + " bytes of " + least);
      assertArrayEquals(Arrays.copyOf(DATA, read.length), read);
    } while (!writer.isDone());
    writer.get();
    out.close();
    assertClosedWith(acknowledged.get());
  }
}
