package raster

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
)

const sniffLength = 512

// describe says what data, which is in none of the formats, seems to be instead.
func describe(data []byte) string {
	head := data[:min(len(data), sniffLength)]
	switch {
	case len(data) == 0:
		return "is empty"
	case has(head, 4, "ftyp"):
		return "looks like " + describeBrands(head[:min(len(head), 40)])
	case has(head, 0, "\xff\x0a"), has(head, 4, "JXL "):
		return "looks like a JPEG XL image, which is not supported"
	case has(head, 0, "\xff\x4f\xff\x51"), has(head, 4, "jP  "):
		return "looks like a JPEG 2000 image, which is not supported"
	case has(head, 0, "%PDF-"):
		return "looks like a PDF document"
	case has(head, 0, "\x93NUMPY"):
		return "looks like a NumPy array"
	case has(head, 0, "\xef\xbf\xbd\xef\xbf\xbd"), has(head, 0, "\xef\xbf\xbdPNG"), has(head, 0, "\xc3\xbf\xc3\x98"), has(head, 0, "\xc2\x89PNG"):
		return "looks like an image that was damaged by being handled as text"
	}
	switch kind := http.DetectContentType(head); {
	case strings.HasPrefix(kind, "text/"), kind == "image/bmp": // any text may start with "BM"
		return "looks like " + describeText(bytes.TrimSpace(head))
	case kind != "application/octet-stream":
		return "looks like a file of type " + kind
	default:
		return fmt.Sprintf("is in no known format (%d bytes that start with % x)", len(data), head[:min(len(head), 8)])
	}
}

// describeBrands tells the files of the ISO media family apart.
func describeBrands(head []byte) string {
	branded := func(brand string) bool { return bytes.Contains(head, []byte(brand)) }
	switch {
	case branded("avif"), branded("avis"):
		return "an AVIF image, which is not supported"
	case branded("heic"), branded("heix"), branded("mif1"), branded("msf1"):
		return "a HEIC image, which is not supported"
	default:
		return "a video"
	}
}

func describeText(text []byte) string {
	// The decoder returns what it has read up to the first byte that is not base64.
	decoded, _ := base64.StdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/").Replace(string(text)))
	if format, ok := formatOf(decoded); ok {
		return "a " + format.name + ` as base64 text, which in JSON belongs in {"b64": "..."}`
	}
	switch lower := bytes.ToLower(text); {
	case has(lower, 0, "data:"):
		return `a data: URL, whose part after the comma belongs in {"b64": "..."}`
	case has(lower, 0, "http://"), has(lower, 0, "https://"):
		return "a URL, which is not fetched"
	case bytes.Contains(lower, []byte("<html")), has(lower, 0, "<!doctype html"):
		return "an HTML page"
	case bytes.Contains(lower, []byte("<svg")):
		return "an SVG drawing, which is not supported"
	case has(lower, 0, "{"), has(lower, 0, "["):
		return "JSON"
	default:
		return fmt.Sprintf("text (%.40q)", text)
	}
}
