import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.UUID;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.FileFormat;
import org.apache.iceberg.PartitionSpec;
import org.apache.iceberg.Schema;
import org.apache.iceberg.Table;
import org.apache.iceberg.TableProperties;
import org.apache.iceberg.data.GenericFileWriterFactory;
import org.apache.iceberg.data.GenericRecord;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.encryption.EncryptedFiles;
import org.apache.iceberg.exceptions.ValidationException;
import org.apache.iceberg.expressions.Expression;
import org.apache.iceberg.expressions.Expressions;
import org.apache.iceberg.hadoop.HadoopTables;
import org.apache.iceberg.types.Types;

/**
 * Works on an Iceberg table of names and values that has no catalog service, so that only the file
 * system's rename decides between committers.
 *
 * <pre>
 * create TABLE                     Makes it, with a counter at 0.
 * race TABLE NAME ROUNDS FOLDER    In each round appends a row, and adds 1 to the counter.
 * print TABLE                      Prints its rows.
 * </pre>
 */
public final class Commits {
  private static final String COUNTER = "counter";
  private static final Expression IS_COUNTER = Expressions.equal("name", COUNTER);
  private static final Schema SCHEMA =
      new Schema(
          Types.NestedField.required(1, "name", Types.StringType.get()),
          Types.NestedField.required(2, "value", Types.LongType.get()));

  private record Reading(long snapshot, long value) {}

  private final Table table;

  private Commits(Table table) {
    this.table = table;
  }

  public static void main(String[] args) throws Exception {
    HadoopTables tables = new HadoopTables(new Configuration());
    switch (args[0]) {
      case "create" -> {
        Map<String, String> retries =
            Map.of(
                TableProperties.COMMIT_NUM_RETRIES, "1000",
                TableProperties.COMMIT_MIN_RETRY_WAIT_MS, "1",
                TableProperties.COMMIT_MAX_RETRY_WAIT_MS, "20");
        Table table = tables.create(SCHEMA, PartitionSpec.unpartitioned(), retries, args[1]);
        new Commits(table).append(COUNTER, 0);
      }
      case "race" ->
          new Commits(tables.load(args[1]))
              .race(args[2], Integer.parseInt(args[3]), Path.of(args[4]));
      case "print" -> {
        try (var rows = IcebergGenerics.read(tables.load(args[1])).build()) {
          rows.forEach(row -> System.out.println(row.get(0) + " " + row.get(1)));
        }
      }
      default -> throw new IllegalArgumentException(args[0]);
    }
  }

  /** Reads the counter, reports in the local folder, and starts when "go" appears there. */
  private void race(String name, int rounds, Path folder) throws Exception {
    Reading reading = readCounter();
    Files.createFile(folder.resolve(name + ".ready"));
    while (!Files.exists(folder.resolve("go"))) {
      Thread.sleep(10);
    }
    for (int round = 0; round < rounds; round++) {
      append(name, round);
      while (!increment(reading)) {
        System.out.println("conflict");
        reading = readCounter();
      }
      reading = readCounter();
    }
  }

  private void append(String name, long value) throws IOException {
    table.newAppend().appendFile(write(name, value)).commit();
  }

  private Reading readCounter() throws IOException {
    table.refresh();
    long snapshot = table.currentSnapshot().snapshotId();
    try (var rows = IcebergGenerics.read(table).useSnapshot(snapshot).where(IS_COUNTER).build()) {
      return new Reading(snapshot, rows.iterator().next().get(1, Long.class));
    }
  }

  /** False if another process has changed the counter since the reading. */
  private boolean increment(Reading reading) throws IOException {
    try {
      table
          .newOverwrite()
          .overwriteByRowFilter(IS_COUNTER)
          .addFile(write(COUNTER, reading.value() + 1))
          .validateFromSnapshot(reading.snapshot())
          .conflictDetectionFilter(IS_COUNTER)
          .validateNoConflictingData()
          .commit();
      return true;
    } catch (ValidationException conflict) {
      return false;
    }
  }

  private DataFile write(String name, long value) throws IOException {
    String path = table.locationProvider().newDataLocation(UUID.randomUUID() + ".parquet");
    var file = EncryptedFiles.plainAsEncryptedOutput(table.io().newOutputFile(path));
    var writers = new GenericFileWriterFactory.Builder(table).dataFileFormat(FileFormat.PARQUET);
    var writer = writers.build().newDataWriter(file, table.spec(), null);
    try (writer) {
      Record row = GenericRecord.create(SCHEMA).copy("name", name, "value", value);
      writer.write(row);
    }
    return writer.toDataFile();
  }
}
