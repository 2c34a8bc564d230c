package differential;

import java.util.List;
import org.apache.hadoop.hdfs.DistributedFileSystem;

/** A call whose arguments are fixed, so that it can be made on both sides. */
record Operation(String name, String user, boolean mutates, List<?> arguments, Body body) {
  interface Body {
    /** Gives a value whose text is the same on both sides if they agree. */
    Object call(DistributedFileSystem fs, Side side) throws Exception;
  }

  @Override
  public String toString() {
    return user + ": " + name + arguments;
  }
}
