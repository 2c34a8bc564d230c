// The commands that test_clients.py describes, on colinmarc/hdfs.
package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/colinmarc/hdfs/v2"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func number(text string) int64 {
	return must(strconv.ParseInt(text, 10, 64))
}

func send(writer *hdfs.FileWriter, local string, syncBytes int64) {
	data := must(os.ReadFile(local))
	if syncBytes == 0 {
		must(writer.Write(data))
	} else {
		for piece := range slices.Chunk(data, int(syncBytes)) {
			must(writer.Write(piece))
			check(writer.Hsync())
		}
	}
	check(writer.Close())
}

func main() {
	client := must(hdfs.NewClient(hdfs.ClientOptions{
		Addresses: []string{strings.TrimPrefix(os.Args[1], "hdfs://")},
		User:      os.Getenv("HADOOP_USER_NAME"),
	}))
	command, path, args := os.Args[2], os.Args[3], os.Args[4:]
	switch command {
	case "create":
		replication := must(client.ServerDefaults()).Replication
		writer := must(client.CreateFile(path, replication, number(args[2]), 0o644))
		send(writer, args[0], number(args[1]))
	case "append":
		send(must(client.Append(path)), args[0], number(args[1]))
	case "read":
		file := must(client.Open(path))
		var reader io.Reader = file
		if len(args) > 1 {
			reader = io.NewSectionReader(file, number(args[1]), number(args[2]))
		}
		check(os.WriteFile(args[0], must(io.ReadAll(reader)), 0o644))
	case "list":
		for _, entry := range must(client.ReadDir(path)) {
			fmt.Println(entry.Name(), entry.Size())
		}
	case "mkdir":
		check(client.MkdirAll(path, 0o755))
	case "rename":
		check(client.Rename(path, args[0]))
	case "delete":
		check(client.RemoveAll(path))
	default:
		log.Fatalf("unknown command: %s", command)
	}
}
