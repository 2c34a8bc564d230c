package cases;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.stream.IntStream;
import org.apache.hadoop.hdfs.DFSClient;
import org.apache.hadoop.hdfs.protocol.ClientProtocol;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** The calls after which a client sleeps and asks again. HDFS does not pass these cases. */
class FirstCalls extends Case {
  private static final int FILES = 200;
  private static final int BLOCKS = 3;

  /** A client that counts its calls to the NameNode, by name. */
  private DFSClient counting(Map<String, Integer> calls) throws Exception {
    ClientProtocol real = fs.getClient().getNamenode();
    InvocationHandler counter = (proxy, method, args) -> {
      calls.merge(method.getName(), 1, Integer::sum);
      try {
        return method.invoke(real, args);
      } catch (InvocationTargetException e) {
        throw e.getCause();
      }
    };
    Class<?>[] protocol = {ClientProtocol.class};
    var namenode = Proxy.newProxyInstance(getClass().getClassLoader(), protocol, counter);
    return new DFSClient(null, (ClientProtocol) namenode, fs.getConf(), null);
  }

  @Test
  void addBlockAndCompleteAreCalledOnce() throws Exception {
    var calls = new ConcurrentHashMap<String, Integer>();
    DFSClient client = counting(calls);
    List<Callable<Void>> writes = IntStream.range(0, FILES).<Callable<Void>>mapToObj(i -> () -> {
      try (var out = client.create(dir + "/" + i, false, (short) 3, 1024)) {
        out.write(DATA, 0, BLOCKS * 1024 - i);
      }
      return null;
    }).toList();
    var writers = Executors.newFixedThreadPool(8);
    for (var write : writers.invokeAll(writes)) {
      write.get();
    }
    writers.shutdown();
    assertEquals(FILES * BLOCKS, calls.get("addBlock"));
    assertEquals(FILES, calls.get("complete"));
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 700, BLOCK, BLOCK + 700})
  void recoverLeaseClosesTheFile(int length) throws Exception {
    flushed(length);
    assertTrue(other.recoverLease(file));
    assertClosedWith(length);
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 512, BLOCK - 1, BLOCK + 1})
  void truncateClosesTheFile(int length) throws Exception {
    write(file, BLOCK + 700);
    assertTrue(fs.truncate(file, length));
    assertClosedWith(length);
  }
}
