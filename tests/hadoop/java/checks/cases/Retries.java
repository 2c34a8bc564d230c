package cases;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.util.EnumSet;
import java.util.concurrent.Callable;
import org.apache.hadoop.crypto.CryptoProtocolVersion;
import org.apache.hadoop.fs.CreateFlag;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.DFSUtilClient;
import org.apache.hadoop.hdfs.NameNodeProxiesClient;
import org.apache.hadoop.hdfs.protocol.ClientProtocol;
import org.apache.hadoop.io.EnumSetWritable;
import org.apache.hadoop.ipc.Client;
import org.apache.hadoop.security.UserGroupInformation;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import support.Clients;

/** Calls that are sent again under the same id, as after a lost reply. */
class Retries extends Case {
  private final int callId = Client.nextCallId();
  private int attempts;
  private ClientProtocol namenode;

  @BeforeEach
  void connectWithoutRetries() throws IOException {
    var address = DFSUtilClient.getNNAddress(Clients.url());
    var user = UserGroupInformation.getCurrentUser();
    namenode = NameNodeProxiesClient.createNonHAProxyWithClientProtocol(
        address, fs.getConf(), user, false, null);
  }

  private <T> T attempt(Callable<T> call) throws Exception {
    Client.setCallIdAndRetryCount(callId, attempts++, null);
    return call.call();
  }

  private long create() throws IOException {
    var flags = new EnumSetWritable<>(EnumSet.of(CreateFlag.CREATE));
    var versions = CryptoProtocolVersion.supported();
    var mode = FsPermission.getFileDefault();
    var status = namenode.create(
        file.toString(), mode, "writer", flags, false, (short) 1, BLOCK, versions, null, null);
    return status.getFileId();
  }

  @Test
  void aDeleteSparesTheNextFileOfThatName() throws Exception {
    write(file, 1);
    assertTrue(attempt(() -> namenode.delete(file.toString(), false)));
    write(file, 2);
    assertTrue(attempt(() -> namenode.delete(file.toString(), false)));
    assertClosedWith(2);
  }

  @Test
  void aRenameSucceedsAgain() throws Exception {
    Path source = new Path(dir, "source");
    write(source, 1);
    assertTrue(attempt(() -> namenode.rename(source.toString(), file.toString())));
    assertTrue(attempt(() -> namenode.rename(source.toString(), file.toString())));
    assertFalse(namenode.rename(source.toString(), file.toString()));
  }

  @Test
  void aCreateGivesTheSameFile() throws Exception {
    long first = attempt(this::create);
    long second = attempt(this::create);
    assertEquals(first, second);
  }

  @Test
  void addBlockAndCompleteMayBeRepeatedUnderNewIds() throws Exception {
    long id = create();
    String path = file.toString();
    var block = namenode.addBlock(path, "writer", null, null, id, null, null).getBlock();
    assertEquals(block, namenode.addBlock(path, "writer", null, null, id, null, null).getBlock());
    namenode.abandonBlock(block, id, path, "writer");
    assertTrue(namenode.complete(path, "writer", null, id));
    assertTrue(namenode.complete(path, "writer", null, id));
    assertClosedWith(0);
  }
}
