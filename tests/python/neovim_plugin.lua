-- Installs the plugin with vim.pack, and uses it on the example.

local function await(what, is_done)
  assert(vim.wait(60000, is_done, 20), "timed out: " .. what)
end

local function text()
  return table.concat(vim.api.nvim_buf_get_lines(0, 0, -1, false), "\n")
end

local function press(keys)
  vim.api.nvim_feedkeys(vim.keycode(keys), "x", false)
end

vim.pack.add({ vim.env.PLUGIN }, { confirm = false })
local hotfuse = require("hotfuse")
hotfuse.setup({ cmd = { vim.env.HOTFUSE, "server" }, settings = { target = "ascend" } })
vim.cmd.edit("model.py")
local model = vim.api.nvim_get_current_buf()

local function shaded()
  local marks = vim.api.nvim_buf_get_extmarks(model, vim.api.nvim_create_namespace("hotfuse.heat"), 0, -1, { details = true })
  return vim.tbl_map(function(mark)
    return mark[4].invalid and "" or vim.api.nvim_buf_get_text(model, mark[2], mark[3], mark[4].end_row, mark[4].end_col, {})[1]
  end, marks)
end
await("shading", function()
  return vim.list_contains(shaded(), "self.qkv(x)")
end)
await("hints", function()
  return #vim.lsp.inlay_hint.get({ bufnr = model }) > 10
end)

vim.cmd("Hotfuse hotspots")
await("the quickfix list", function()
  return #vim.fn.getqflist() > 10
end)
local hottest = vim.fn.getqflist()
vim.cmd.cclose()
for rank = 1, 3 do
  vim.cmd("Hotfuse next")
  await("hotspot " .. rank, function()
    return vim.fn.line(".") == hottest[rank].lnum and vim.fn.col(".") == hottest[rank].col
  end)
  vim.wait(100)
end

vim.api.nvim_set_current_buf(model)
vim.api.nvim_win_set_cursor(0, { 50, 20 })
vim.lsp.buf.code_action({
  apply = true,
  filter = function(action)
    return action.title:find("scaled_dot_product_attention") ~= nil
  end,
})
await("the quick fix", function()
  return text():find("scaled_dot_product_attention") ~= nil
end)

vim.cmd("Hotfuse tune")
await("the list", function()
  return vim.bo.filetype == "hotfuse"
end)
for _, title in ipairs({ "Unfused RMSNorm", "Unfused rotary" }) do
  assert(vim.fn.search(title, "w") > 0, text())
  press("x<Tab>")
end
local list = text()
press("a")
await("both fixes", function()
  return text():find("npu_rms_norm") ~= nil and text():find("npu_rotary_mul") ~= nil
end)
await("the fixed code to lose its shading", function()
  return not vim.iter(shaded()):any(function(code)
    return code:find("pow") or code:find("npu_")
  end)
end)
vim.cmd.write()

vim.ui.select = function(choices, _, on_choice)
  on_choice(choices[#choices])
end
vim.cmd("Hotfuse profile")
await("one step", function()
  return hotfuse.status():find("step 5") ~= nil
end)

vim.cmd.checkhealth("hotfuse")
await("the health report", function()
  return text():find("profile: ") ~= nil
end)
local health = text()
vim.cmd.help("hotfuse-tune")
io.stdout:write(vim.json.encode({ list = list, health = health, help = vim.fn.expand("%:t") }))
