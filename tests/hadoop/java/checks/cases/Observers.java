package cases;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import org.apache.hadoop.fs.Path;
import org.junit.jupiter.api.Test;

/** What one client has changed, the other sees at once, with no msync. */
class Observers extends Case {
  @Test
  void everyChangeIsSeenAtOnce() throws Exception {
    for (int length = 1; length <= 100; length++) {
      write(file, length);
      assertClosedWith(length);
      assertTrue(fs.delete(file, false));
      assertFalse(other.exists(file));
    }
  }

  @Test
  void anMsyncChangesNothing() throws Exception {
    fs.mkdirs(new Path(dir, "new"));
    other.msync();
    assertEquals(1, other.listStatus(dir).length);
  }
}
