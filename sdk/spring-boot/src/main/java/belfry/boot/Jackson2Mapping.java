package belfry.boot;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.lang.reflect.Type;
import org.springframework.beans.factory.BeanFactory;

/** Uses the application's mapper if it has one. */
final class Jackson2Mapping implements JsonMapping {
    private final ObjectMapper mapper;

    Jackson2Mapping(BeanFactory beans) {
        mapper = beans.getBeanProvider(ObjectMapper.class)
                .getIfUnique(() -> new ObjectMapper().findAndRegisterModules());
    }

    static boolean hasBean(BeanFactory beans) {
        return beans.getBeanProvider(ObjectMapper.class).getIfUnique() != null;
    }

    @Override
    public String write(Object value, Type type) {
        try {
            return mapper.writerFor(mapper.constructType(type)).writeValueAsString(value);
        } catch (IOException error) {
            throw new IllegalArgumentException(error.getMessage(), error);
        }
    }

    @Override
    public Object[] readArray(String array, Type[] types) {
        Object[] values = new Object[types.length];
        try (JsonParser parser = mapper.createParser(array)) {
            boolean fits = parser.nextToken() == JsonToken.START_ARRAY;
            for (int index = 0; fits && index < types.length; index++) {
                fits = parser.nextToken() != JsonToken.END_ARRAY;
                values[index] = fits ? read(parser, types[index]) : null;
            }
            if (!fits || parser.nextToken() != JsonToken.END_ARRAY) {
                throw new IllegalArgumentException("it is not an array of that length");
            }
            return values;
        } catch (IOException error) {
            throw new IllegalArgumentException(error.getMessage(), error);
        }
    }

    @Override
    public Object toPlainValue(Object value) {
        return mapper.convertValue(value, Object.class);
    }

    private Object read(JsonParser parser, Type type) throws IOException {
        return mapper.readerFor(mapper.constructType(type))
                .without(DeserializationFeature.FAIL_ON_TRAILING_TOKENS)
                .readValue(parser);
    }
}
