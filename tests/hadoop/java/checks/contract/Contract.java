package contract;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URL;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.contract.AbstractFSContract;
import org.apache.hadoop.fs.contract.ContractOptions;
import org.apache.hadoop.fs.contract.hdfs.HDFSContract;
import org.junit.jupiter.api.Assertions;
import support.Clients;

/** HDFS's own contract, options and block size, on a cluster that runs already. */
final class Contract extends AbstractFSContract {
  private FileSystem fs;

  Contract(Configuration conf) {
    super(conf);
    String jar = System.getProperty("hdfs.test.sources");
    try {
      conf.addResource(new URL("jar:" + jar + "!/" + HDFSContract.CONTRACT_HDFS_XML));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    conf.setInt("dfs.blocksize", HDFSContract.BLOCK_SIZE);
  }

  @Override
  public void init() throws IOException {
    Assertions.assertTrue(isSupported(ContractOptions.SUPPORTS_STRICT_EXCEPTIONS, false));
    fs = Clients.connect(getConf());
  }

  @Override
  public void teardown() throws IOException {
    fs.close();
  }

  @Override
  public FileSystem getTestFileSystem() {
    return fs;
  }

  @Override
  public String getScheme() {
    return "hdfs";
  }

  @Override
  public Path getTestPath() {
    return new Path("/test");
  }
}
