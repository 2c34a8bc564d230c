package cases;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.EnumSet;
import java.util.List;
import javax.xml.parsers.DocumentBuilderFactory;
import org.apache.hadoop.fs.CacheFlag;
import org.apache.hadoop.fs.InvalidRequestException;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RemoteIterator;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.protocol.CacheDirectiveInfo;
import org.apache.hadoop.hdfs.protocol.CachePoolInfo;
import org.apache.hadoop.hdfs.tools.CacheAdmin;
import org.junit.jupiter.api.MethodOrderer;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestMethodOrder;
import org.w3c.dom.Element;

/** Central cache management. It needs a new cluster with two DataNodes. */
@TestMethodOrder(MethodOrderer.OrderAnnotation.class)
class Caching extends Case {
  /** These cases expect ids to count from 1. Each looks for text in its last command's output. */
  @Test
  @Order(1)
  void hadoopsOwnCasesOfTheTool() throws Exception {
    var builder = DocumentBuilderFactory.newInstance().newDocumentBuilder();
    String sources = System.getProperty("hdfs.test.sources");
    var suite = builder.parse("jar:" + sources + "!/testCacheAdminConf.xml");
    var tests = within(suite.getDocumentElement(), "test");
    assertTrue(tests.size() > 20);
    for (var test : tests) {
      String output = runAll(within(test, "test-commands"));
      for (var expected : within(test, "expected-output")) {
        String text = expected.getTextContent();
        assertTrue(output.contains(text), text + " is not in:\n" + output);
      }
      runAll(within(test, "cleanup-commands"));
    }
  }

  @Test
  void locationsNameTheCachedHosts() throws Exception {
    write(file, 2 * BLOCK);
    fs.addCachePool(new CachePoolInfo("hosts"));
    fs.addCacheDirective(directive(dir, "hosts").setReplication((short) 2).build());
    for (int polls = 0; !isCachedTwice(); polls++) {
      assertTrue(polls < 3000, "the file is not cached");
      Thread.sleep(20);
    }
    assertReads(file, 2 * BLOCK);
    fs.removeCachePool("hosts");
  }

  @Test
  void onlyForceTakesADirectivePastTheLimit() throws Exception {
    write(file, 100);
    fs.addCachePool(new CachePoolInfo("small").setLimit(60L));
    var info = directive(file, "small").build();
    assertThrows(InvalidRequestException.class, () -> fs.addCacheDirective(info));
    fs.addCacheDirective(info, EnumSet.of(CacheFlag.FORCE));
    assertEquals(40, fs.listCachePools().next().getStats().getBytesOverlimit());
    fs.removeCachePool("small");
  }

  @Test
  void listingsComeInBatches() throws Exception {
    for (int n = 0; n < 300; n++) {
      fs.addCachePool(new CachePoolInfo("pool" + n));
      fs.addCacheDirective(directive(file, "pool" + n).build());
    }
    assertEquals(300, count(fs.listCachePools()));
    assertEquals(300, count(fs.listCacheDirectives(null)));
    for (int n = 0; n < 300; n++) {
      fs.removeCachePool("pool" + n);
    }
  }

  private boolean isCachedTwice() throws Exception {
    for (var block : fs.getFileBlockLocations(file, 0, Long.MAX_VALUE)) {
      if (block.getCachedHosts().length != 2) {
        return false;
      }
    }
    return true;
  }

  private static CacheDirectiveInfo.Builder directive(Path path, String pool) {
    return new CacheDirectiveInfo.Builder().setPath(path).setPool(pool);
  }

  private static int count(RemoteIterator<?> entries) throws Exception {
    int count = 0;
    for (; entries.hasNext(); entries.next()) {
      count++;
    }
    return count;
  }

  private static List<Element> within(Element parent, String tag) {
    var nodes = parent.getElementsByTagName(tag);
    var elements = new ArrayList<Element>();
    for (int at = 0; at < nodes.getLength(); at++) {
      elements.add((Element) nodes.item(at));
    }
    return elements;
  }

  /** Gives what the last command has printed. */
  private static String runAll(List<Element> groups) throws Exception {
    var output = new ByteArrayOutputStream();
    PrintStream out = System.out;
    PrintStream err = System.err;
    try (var both = new PrintStream(output, true)) {
      System.setOut(both);
      System.setErr(both);
      for (var group : groups) {
        for (var command : within(group, "cache-admin-command")) {
          output.reset();
          String line = command.getTextContent().strip();
          String[] words = line.isEmpty() ? new String[0] : line.split(" +");
          new CacheAdmin(new HdfsConfiguration()).run(words);
        }
      }
    } finally {
      System.setOut(out);
      System.setErr(err);
    }
    return output.toString();
  }
}
