-- Switches the hints and the list of hotspots to memory, and back.

local function await_hint(unit)
  local function has_unit(shown)
    return vim.inspect(shown.inlay_hint.label):find(unit, 1, true)
  end
  local function is_shown()
    return vim.iter(vim.lsp.inlay_hint.get({ bufnr = 0 })):any(has_unit)
  end
  assert(vim.wait(120000, is_shown, 100), "timed out: a hint in " .. unit)
end

vim.notify = function() end
vim.opt.runtimepath:append(vim.env.PLUGIN)
require("hotfuse").setup({ cmd = { vim.env.HOTFUSE, "server" } })
vim.cmd.edit("holding.py")
await_hint("s · ")
vim.cmd("Hotfuse memory")
await_hint("of peak")

vim.cmd("Hotfuse hotspots")
assert(vim.wait(120000, function()
  return #vim.fn.getqflist() > 0
end))
local first = vim.fn.getqflist()[1].text
vim.cmd.cclose()
vim.cmd("Hotfuse time")
await_hint("s · ")
io.stdout:write(vim.json.encode(first))
