package daemon

import "os"

const maxLog = 1 << 20

// A boundedLog is a log file that drops its older half when it reaches maxLog bytes. It is not safe for concurrent use.
type boundedLog struct{ file *os.File }

func openLog(path string) (boundedLog, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	return boundedLog{file}, err
}

func (l boundedLog) Write(line []byte) (int, error) {
	if info, err := l.file.Stat(); err == nil && info.Size()+int64(len(line)) > maxLog {
		newer := make([]byte, min(info.Size(), maxLog/2))
		n, _ := l.file.ReadAt(newer, info.Size()-int64(len(newer)))
		if err := l.file.Truncate(0); err != nil {
			return 0, err
		}
		if _, err := l.file.Write(newer[:n]); err != nil {
			return 0, err
		}
	}
	return l.file.Write(line)
}
