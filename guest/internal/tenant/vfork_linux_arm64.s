#include "textflag.h"

#define SYS_clone3 435

// func vfork(args *cloneArgs, size uintptr, c *child) int
TEXT ·vfork(SB), NOSPLIT, $16-32
	MOVD args+0(FP), R0
	MOVD size+8(FP), R1
	MOVD $SYS_clone3, R8
	SVC
	CBZ  R0, child
	MOVD R0, ret+24(FP)
	RET

child:
	MOVD c+16(FP), R0
	MOVD R0, 8(RSP)
	CALL ·runChild(SB)
	UNDEF
