package belfry.boot;

import java.lang.reflect.Type;
import org.springframework.beans.factory.BeanFactory;
import tools.jackson.core.JsonParser;
import tools.jackson.core.JsonToken;
import tools.jackson.databind.DeserializationFeature;
import tools.jackson.databind.json.JsonMapper;

/** Uses the application's mapper if it has one. */
final class Jackson3Mapping implements JsonMapping {
    private final JsonMapper mapper;

    Jackson3Mapping(BeanFactory beans) {
        mapper = beans.getBeanProvider(JsonMapper.class).getIfUnique(JsonMapper::new);
    }

    @Override
    public String write(Object value, Type type) {
        return mapper.writerFor(mapper.constructType(type)).writeValueAsString(value);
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
        }
    }

    @Override
    public Object toPlainValue(Object value) {
        return mapper.convertValue(value, Object.class);
    }

    private Object read(JsonParser parser, Type type) {
        return mapper.readerFor(mapper.constructType(type))
                .without(DeserializationFeature.FAIL_ON_TRAILING_TOKENS)
                .readValue(parser);
    }
}
