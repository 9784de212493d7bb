import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;

/**
 * Runs a file of Flink SQL in this process, until its last statement's job ends.
 *
 * <p>The arguments are that file, a folder for state, and a file for {@link Progress} to write.
 */
public class Statements {
    public static void main(String[] arguments) {
        try {
            run(Files.readString(Path.of(arguments[0])), Path.of(arguments[1]));
            Progress.write(Path.of(arguments[2]));
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    private static void run(String script, Path folder) throws Exception {
        TableEnvironment tables = TableEnvironment.create(
            EnvironmentSettings.newInstance().inStreamingMode().withConfiguration(settings(folder)).build());
        TableResult last = null;
        for (String statement : script.strip().split(";")) {
            last = tables.executeSql(statement);
        }
        last.await();
    }

    private static Configuration settings(Path folder) throws IOException {
        Configuration settings = new Configuration();
        settings.setString("parallelism.default", "1");
        settings.setString("restart-strategy.type", "none");
        settings.setString("state.backend.type", "rocksdb");
        settings.setString("io.tmp.dirs", Files.createDirectories(folder.resolve("local")).toString());
        settings.setString("execution.checkpointing.mode", "EXACTLY_ONCE");
        settings.setString("execution.checkpointing.interval", "5 s");
        settings.setString("execution.checkpointing.incremental", "true");
        settings.setString("execution.checkpointing.dir", folder.resolve("checkpoints").toUri().toString());
        // Inside one process the default is 128 MB, a quarter of what a default task manager gives RocksDB.
        settings.setString("taskmanager.memory.managed.size", "512 mb");
        settings.setString("pipeline.object-reuse", "true");
        settings.setString("table.local-time-zone", "UTC");
        settings.setString("rest.address", "localhost");
        settings.setString("rest.bind-address", "localhost");
        settings.setString("metrics.reporter.progress.factory.class", Progress.class.getName());
        return settings;
    }
}
