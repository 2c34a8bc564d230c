package cases;

import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.hadoop.fs.BlockLocation;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.protocol.HdfsFileStatus;
import org.apache.hadoop.util.functional.RemoteIterators;
import org.junit.jupiter.api.Test;

class Listings extends Case {
  private static List<String> names(List<? extends FileStatus> entries) {
    return entries.stream().map(entry -> entry.getPath().getName()).toList();
  }

  private long id(Path path) throws IOException {
    return ((HdfsFileStatus) fs.getFileStatus(path)).getFileId();
  }

  @Test
  void areInTheOrderOfSignedBytes() throws Exception {
    var sorted = List.of("é", "名", "😀", " ", "A", "a", "aé", "aa", "~");
    for (String name : sorted) {
      fs.mkdirs(new Path(dir, name));
    }
    assertEquals(sorted, names(List.of(fs.listStatus(dir))));
  }

  @Test
  void spanPages() throws Exception {
    var all = IntStream.range(10_000, 12_100).mapToObj(Integer::toString).toList();
    all.parallelStream().forEach(name -> assertDoesNotThrow(() -> fs.mkdirs(new Path(dir, name))));
    assertEquals(all, names(List.of(fs.listStatus(dir))));
    assertEquals(all, names(RemoteIterators.toList(fs.listLocatedStatus(dir))));

    var batched = new ArrayList<FileStatus>();
    for (var part : RemoteIterators.toList(fs.batchedListStatusIterator(List.of(dir, dir)))) {
      batched.addAll(part.get());
    }
    assertEquals(all, names(batched.subList(0, all.size())));
    assertEquals(all, names(batched.subList(all.size(), batched.size())));
  }

  @Test
  void canCarryEveryBlock() throws Exception {
    write(file, 12 * BLOCK + 1);
    BlockLocation[] listed = fs.listLocatedStatus(dir).next().getBlockLocations();
    assertEquals(13, listed.length);
    for (int i = 0; i < listed.length; i++) {
      BlockLocation located = fs.getFileBlockLocations(file, (long) i * BLOCK, 1)[0];
      assertEquals((long) i * BLOCK, listed[i].getOffset());
      assertEquals(located.getLength(), listed[i].getLength());
      assertEquals(
          Arrays.stream(located.getNames()).sorted().toList(),
          Arrays.stream(listed[i].getNames()).sorted().toList());
    }
    assertReads(file, 12 * BLOCK + 1);
  }

  @Test
  void aBatchAnswersEachPathByItself() throws Exception {
    write(file, 1);
    var paths = List.of(file, new Path(dir, "missing"), dir);
    var parts = RemoteIterators.toList(fs.batchedListLocatedStatusIterator(paths));
    assertEquals(3, parts.size());
    assertEquals(List.of("file"), names(parts.get(0).get()));
    assertThrows(FileNotFoundException.class, parts.get(1)::get);
    assertEquals(1, parts.get(2).get().get(0).getBlockLocations().length);
  }

  @Test
  void anIdFollowsItsFileAndIsNotReused() throws Exception {
    Path first = new Path(dir, "first");
    write(first, 700);
    long id = id(first);
    fs.rename(first, file);
    Path byId = new Path("/.reserved/.inodes/" + id);
    assertEquals(id, id(file));
    assertReads(byId, 700);
    assertReads(new Path("/.reserved/.inodes/" + id(dir) + "/file"), 700);
    assertReads(new Path("/.reserved/raw" + file), 700);
    write(file, 1);
    assertNotEquals(id, id(file));
    assertFalse(fs.exists(byId));
  }
}
