import java.util.HashSet;
import java.util.Set;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.Descriptor;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.FieldDescriptor;
import org.apache.hadoop.thirdparty.protobuf.Descriptors.FileDescriptor;

/** Prints the methods and fields that the named generated classes describe, one a line. */
public final class Descriptors {
  private static final Set<String> seen = new HashSet<>();

  public static void main(String[] classes) throws ReflectiveOperationException {
    for (String name : classes) {
      print((FileDescriptor) Class.forName(name).getMethod("getDescriptor").invoke(null));
    }
  }

  private static void print(FileDescriptor file) {
    if (!seen.add(file.getName())) {
      return;
    }
    file.getDependencies().forEach(Descriptors::print);
    file.getMessageTypes().forEach(Descriptors::print);
    for (var service : file.getServices()) {
      for (var method : service.getMethods()) {
        String request = method.getInputType().getName();
        String response = method.getOutputType().getName();
        line("method", service.getName(), method.getName(), request, response);
      }
    }
  }

  private static void print(Descriptor message) {
    line("message", message.getName());
    for (FieldDescriptor field : message.getFields()) {
      String label = field.isRequired() ? "required" : field.isRepeated() ? "repeated" : "optional";
      boolean isMessage = field.getType() == FieldDescriptor.Type.MESSAGE;
      String of = isMessage ? field.getMessageType().getName() : "-";
      String tag = String.valueOf(field.getNumber());
      line("field", message.getName(), tag, field.getName(), label, field.getType().name(), of);
    }
  }

  private static void line(String... words) {
    System.out.println(String.join(" ", words));
  }
}
