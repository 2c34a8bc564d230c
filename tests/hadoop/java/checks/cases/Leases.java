package cases;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.util.EnumSet;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.protocol.AlreadyBeingCreatedException;
import org.apache.hadoop.hdfs.protocol.OpenFilesIterator.OpenFilesType;
import org.apache.hadoop.hdfs.server.namenode.LeaseExpiredException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class Leases extends Case {
  @ParameterizedTest
  @ValueSource(ints = {0, 1, 512, 700, BLOCK, 2 * BLOCK + 700})
  void recoveryKeepsEveryFlushedByte(int length) throws Exception {
    flushed(length);
    assertFalse(other.isFileClosed(file));
    recover();
    assertClosedWith(length);
    appendUpTo(length + 1000);
    assertClosedWith(length + 1000);
  }

  @Test
  void recoveryKeepsWhatTheNameNodeNeverHeardOf() throws Exception {
    var out = flushed(100);
    for (int length = 200; length <= 3000; length += 100) {
      fill(out, length);
      out.hflush();
    }
    recover();
    assertClosedWith(3000);
  }

  @ParameterizedTest
  @ValueSource(ints = {700, 701, 5000, BLOCK + 1})
  void recoveryOfAnAppendKeepsTheOldBytesToo(int length) throws Exception {
    write(file, 700);
    var out = fs.append(file);
    fill(out, length);
    out.hflush();
    recover();
    assertClosedWith(length);
  }

  @Test
  void recoveryFencesTheWriter() throws Exception {
    var out = flushed(700);
    recover();
    assertThrows(IOException.class, () -> {
      fill(out, 2000);
      out.hflush();
    });
    assertThrows(IOException.class, out::close);
    assertClosedWith(700);
  }

  @Test
  void aWriterThatLostItsLeaseGetsNoBlock() throws Exception {
    var out = create(file);
    recover();
    other.append(file);
    fill(out, 1);
    assertFails(LeaseExpiredException.class, out::hflush);
  }

  @Test
  void aFileHasOneWriter() throws Exception {
    var out = flushed(700);
    assertFails(AlreadyBeingCreatedException.class, () -> other.append(file));
    assertFails(AlreadyBeingCreatedException.class, () -> fs.append(file));
    assertFails(AlreadyBeingCreatedException.class, () -> other.create(file, false));
    out.close();
    assertClosedWith(700);
  }

  @Test
  void aWriterFollowsItsFileThroughRenames() throws Exception {
    var out = create(new Path(dir, "a/b"));
    other.rename(new Path(dir, "a"), new Path(dir, "c"));
    fill(out, BLOCK + 1);
    out.hflush();
    other.rename(new Path(dir, "c/b"), file);
    fill(out, 2 * BLOCK + 1);
    out.close();
    assertClosedWith(2 * BLOCK + 1);
  }

  @Test
  void theWriterOfADeletedFileCannotTouchItsSuccessor() throws Exception {
    var out = create(file);
    other.delete(file, false);
    write(file, 700);
    fill(out, 1);
    assertFails(FileNotFoundException.class, out::close);
    assertClosedWith(700);
  }

  @Test
  void openFilesAreListed() throws Exception {
    write(new Path(dir, "closed"), 1);
    flushed(1);
    var open = other.listOpenFiles(EnumSet.of(OpenFilesType.ALL_OPEN_FILES), dir.toString());
    assertEquals(file.toString(), open.next().getFilePath());
    assertFalse(open.hasNext());
  }
}
