import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Branched;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Named;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.api.ContextualFixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;

/** W1, W3 and W4 in Kafka Streams. The one argument is the job, as JSON. */
public class Jobs {
    private static final ObjectMapper JSON = new ObjectMapper();

    public static void main(String[] arguments) throws Exception {
        JsonNode job = JSON.readTree(arguments[0]);
        CountDownLatch unread = new CountDownLatch(job.get("records").asInt());
        StreamsBuilder builder = new StreamsBuilder();
        KStream<String, byte[]> input = builder.<String, byte[]>stream(job.get("source").asText())
            .peek((key, value) -> unread.countDown());
        String target = job.get("target").asText();
        switch (job.get("job").asText()) {
            case "w1" -> input.mapValues(Jobs::decode)
                .mapValues(order -> order.put("cents", order.get("cents").asInt() + 1))
                .mapValues(Jobs::encode).to(target);
            case "w3" -> counts(input.mapValues(Jobs::decode), Duration.ofMillis(job.get("window_ms").asLong()))
                .mapValues(Jobs::encode).to(target);
            default -> processOrders(input.mapValues(Jobs::decode), target);
        }

        // Closing finishes the record in hand and commits.
        try (KafkaStreams streams = new KafkaStreams(builder.build(), settings(job))) {
            streams.setUncaughtExceptionHandler(error -> {
                error.printStackTrace();
                Runtime.getRuntime().halt(1);
                return null;
            });
            streams.start();
            unread.await();
        }
    }

    private static void processOrders(KStream<String, ObjectNode> orders, String target) {
        Map<String, String> tiers = new HashMap<>();
        for (int number = 0; number < 10_000; number++) {
            tiers.put("k" + number, List.of("gold", "silver", "bronze").get(number % 3));
        }
        Map<String, KStream<String, ObjectNode>> checked = orders.split(Named.as("is-"))
            .branch((key, order) -> order.get("cents").asInt() < 0, Branched.as("bad"))
            .defaultBranch(Branched.as("valid"));
        checked.get("is-bad").processValues(DeadLetters::new).to(target + "-failed");
        checked.get("is-valid")
            .mapValues(order -> order.put("total", order.get("cents").asInt() * 120 / 100))
            .mapValues(order -> order.put("tier", tiers.get(order.get("customer").asText())))
            .filter((key, order) -> order.get("n").asInt() % 10 != 3)
            .split()
            .branch((key, order) -> order.get("total").asInt() >= 600, writtenTo(target + "-large"))
            .defaultBranch(writtenTo(target + "-small"));
    }

    private static Branched<String, ObjectNode> writtenTo(String topic) {
        return Branched.withConsumer(orders -> orders.mapValues(Jobs::encode).to(topic));
    }

    private static class DeadLetters extends ContextualFixedKeyProcessor<String, ObjectNode, byte[]> {
        @Override
        public void process(FixedKeyRecord<String, ObjectNode> record) {
            record.headers().add("error", "negative amount".getBytes(StandardCharsets.UTF_8));
            context().forward(record.withValue(encode(record.value())));
        }
    }

    private static KStream<String, ObjectNode> counts(KStream<String, ObjectNode> orders, Duration window) {
        return orders.groupByKey()
            .windowedBy(TimeWindows.ofSizeWithNoGrace(window))
            .count(Materialized.with(Serdes.String(), Serdes.Long()))
            .suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()))
            .toStream()
            .map((windowed, count) -> KeyValue.pair(
                windowed.key(),
                JSON.createObjectNode().put("start", windowed.window().start()).put("value", count)));
    }

    private static Properties settings(JsonNode job) {
        Properties settings = new Properties();
        settings.put("application.id", job.get("name").asText());
        settings.put("bootstrap.servers", job.get("brokers").asText());
        settings.put("state.dir", job.get("folder").asText());
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.ByteArraySerde.class);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("commit.interval.ms", 5000);
        settings.put("producer.transaction.timeout.ms", 60_000);
        settings.put("producer.batch.size", 200_000);
        settings.put("statestore.cache.max.bytes", 128 << 20);
        settings.put("enable.metrics.push", false);
        return settings;
    }

    private static ObjectNode decode(byte[] value) {
        try {
            return (ObjectNode) JSON.readTree(value);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static byte[] encode(ObjectNode value) {
        try {
            return JSON.writeValueAsBytes(value);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
