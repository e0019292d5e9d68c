package belfry.sdk;

import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;

/** As much JSON as the protocol needs, since the SDK has no dependencies. It reads only what is well formed. */
final class Json {
    private static final String ESCAPED = "\"\\/\b\f\n\r\t";
    private static final String ESCAPE_LETTERS = "\"\\/bfnrt";

    private final String text;
    private int position;

    private Json(String text) {
        this.text = text;
    }

    /** Gives a Map, List, String, BigDecimal, Boolean or null. */
    static Object parse(String text) {
        return new Json(text).value();
    }

    static String write(Object value) {
        if (value instanceof CharSequence) {
            return quote(value.toString());
        }
        if (value instanceof Map) {
            StringJoiner fields = new StringJoiner(",", "{", "}");
            ((Map<?, ?>) value).forEach((name, field) -> fields.add(quote(String.valueOf(name)) + ":" + write(field)));
            return fields.toString();
        }
        if (value instanceof Collection) {
            StringJoiner items = new StringJoiner(",", "[", "]");
            ((Iterable<?>) value).forEach(item -> items.add(write(item)));
            return items.toString();
        }
        boolean isFinite = value instanceof Number && Double.isFinite(((Number) value).doubleValue());
        if (value == null || value instanceof Boolean || isFinite) {
            return String.valueOf(value);
        }
        throw new IllegalArgumentException(
                "JSON cannot hold the " + value.getClass().getName() + " " + value);
    }

    /** A copy in the types that {@link #parse} gives. It refuses a value that JSON cannot hold. */
    static Object copy(Object value) {
        return parse(write(value));
    }

    static Map<String, Object> object(Object... namesAndValues) {
        Map<String, Object> object = new LinkedHashMap<>();
        for (int index = 0; index < namesAndValues.length; index += 2) {
            object.put((String) namesAndValues[index], namesAndValues[index + 1]);
        }
        return object;
    }

    static String text(Map<?, ?> object, String name) {
        return (String) object.get(name);
    }

    /** Zero if the field is absent. */
    static long number(Map<?, ?> object, String name) {
        Number number = (Number) object.get(name);
        return number == null ? 0 : number.longValue();
    }

    /** Empty if the field is absent. */
    @SuppressWarnings("unchecked")
    static <T> List<T> list(Map<?, ?> object, String name) {
        List<T> list = (List<T>) object.get(name);
        return list == null ? Collections.emptyList() : list;
    }

    /** Empty if the field is absent. */
    @SuppressWarnings("unchecked")
    static <T> Map<String, T> map(Map<?, ?> object, String name) {
        Map<String, T> map = (Map<String, T>) object.get(name);
        return map == null ? Collections.emptyMap() : map;
    }

    /** The same JSON in ASCII alone, as a header needs. */
    static String inAscii(String json) {
        StringBuilder ascii = new StringBuilder();
        for (char character : json.toCharArray()) {
            if (character > '~') {
                escape(character, ascii);
            } else {
                ascii.append(character);
            }
        }
        return ascii.toString();
    }

    private static void escape(char character, StringBuilder into) {
        into.append("\\u").append(Integer.toHexString(0x10000 | character), 1, 5);
    }

    private static String quote(String text) {
        StringBuilder quoted = new StringBuilder("\"");
        for (char character : text.toCharArray()) {
            if (character < ' ' || character == '"' || character == '\\') {
                escape(character, quoted);
            } else {
                quoted.append(character);
            }
        }
        return quoted.append('"').toString();
    }

    private Object value() {
        if (take('"')) {
            return restOfString();
        }
        if (take('{')) {
            Map<Object, Object> object = new LinkedHashMap<>();
            while (!take('}')) {
                take(',');
                Object name = value();
                take(':');
                object.put(name, value());
            }
            return object;
        }
        if (take('[')) {
            List<Object> array = new ArrayList<>();
            while (!take(']')) {
                take(',');
                array.add(value());
            }
            return array;
        }
        int start = position;
        while (position < text.length() && text.charAt(position) > ' ' && ",]}".indexOf(text.charAt(position)) < 0) {
            position++;
        }
        String word = text.substring(start, position);
        if (word.equals("null")) {
            return null;
        }
        return word.equals("true") || word.equals("false") ? Boolean.valueOf(word) : new BigDecimal(word);
    }

    private String restOfString() {
        StringBuilder string = new StringBuilder();
        for (char next = text.charAt(position++); next != '"'; next = text.charAt(position++)) {
            if (next != '\\') {
                string.append(next);
            } else if (text.charAt(position++) == 'u') {
                string.append((char) Integer.parseInt(text.substring(position, position + 4), 16));
                position += 4;
            } else {
                string.append(ESCAPED.charAt(ESCAPE_LETTERS.indexOf(text.charAt(position - 1))));
            }
        }
        return string.toString();
    }

    private boolean take(char wanted) {
        while (text.charAt(position) <= ' ') {
            position++;
        }
        boolean isThere = text.charAt(position) == wanted;
        position += isThere ? 1 : 0;
        return isThere;
    }
}
