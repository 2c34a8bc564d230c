package contract;

import java.io.IOException;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.ipc.RemoteException;
import org.apache.hadoop.test.TestName;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.extension.RegisterExtension;
import support.Clients;

/** Hadoop's base suites for FileSystem and FileContext. */
final class BaseSuites {
  private static final String HOME = "/user/" + System.getProperty("user.name");

  private static FileContext context() throws IOException {
    var context = FileContext.getFileContext(Clients.url(), new HdfsConfiguration());
    context.mkdir(new Path(HOME), FileContext.DEFAULT_PERM, true);
    return context;
  }

  private static IOException unwrap(IOException failure) {
    return failure instanceof RemoteException remote ? remote.unwrapRemoteException() : failure;
  }

  static class FileSystemContract extends FileSystemContractBaseTest {
    @BeforeEach
    void connect() throws IOException {
      var conf = new HdfsConfiguration();
      conf.set(CommonConfigurationKeys.FS_PERMISSIONS_UMASK_KEY, TEST_UMASK);
      fs = Clients.connect(conf);
      // The cases expect a new cluster.
      for (FileStatus entry : fs.listStatus(new Path("/"))) {
        fs.delete(entry.getPath(), true);
      }
    }

    @Override
    @AfterEach
    public void tearDown() throws Exception {
      super.tearDown();
      fs.close();
    }
  }

  static class MainOperations extends FSMainOperationsBaseTest {
    private static final String ROOT = "/main-operations";
    private static final String USER = "alice";

    @RegisterExtension
    final TestName test = new TestName();

    MainOperations() {
      super(ROOT);
    }

    @Override
    protected FileSystem createFileSystem() throws Exception {
      // These cases expect a refusal, which the superuser never gets.
      if (!test.getMethodName().endsWith("UnreadableDir")) {
        return Clients.connect();
      }
      try (var admin = Clients.connect()) {
        admin.delete(new Path(ROOT), true);
        admin.mkdirs(new Path(ROOT));
        admin.setOwner(new Path(ROOT), USER, null);
      }
      return FileSystem.newInstance(Clients.url(), new HdfsConfiguration(), USER);
    }

    @Override
    protected IOException unwrapException(IOException failure) {
      return unwrap(failure);
    }
  }

  static class ContextMainOperations extends FileContextMainOperationsBaseTest {
    @BeforeAll
    static void connect() throws IOException {
      fc = context();
    }

    @Override
    protected FileContextTestHelper createFileContextHelper() {
      return new FileContextTestHelper("/tmp/context-main-operations");
    }

    @Override
    protected IOException unwrapException(IOException failure) {
      return unwrap(failure);
    }

    @Override
    protected boolean listCorruptedBlocksSupported() {
      return true;
    }
  }

  static class ContextCreateMkdir extends FileContextCreateMkdirBaseTest {
    @BeforeAll
    static void connect() throws IOException {
      fc = context();
    }
  }

  static class ContextPermission extends FileContextPermissionBase {
    @Override
    protected FileContext getFileContext() throws IOException {
      return context();
    }
  }

  static class ContextUri extends FileContextURIBase {
    @Override
    @BeforeEach
    public void setUp() throws IOException {
      fc1 = context();
      fc2 = context();
    }
  }

  static class ContextUtil extends FileContextUtilBase {
    @Override
    @BeforeEach
    public void setUp() throws Exception {
      fc = context();
      super.setUp();
    }
  }
}
